#include "router/admin.h"

#include <unistd.h>

#include <string>

#include "base/error.h"
#include "base/log.h"
#include "http/local_user.h"
#include "http/message.h"
#include "http/routes.h"
#include "http/url.h"
#include "router/context.h"
#include "router/json_members.h"

namespace estafet::router {
namespace {

// A web page can have its own name resolve to this machine, so no other name counts, whatever --allowed-hosts says.
bool names_this_machine(std::string_view host_header) {
  const std::string host = http::host_name_in(host_header);
  return http::is_address(host) || host == "localhost";
}

http::Url read_instance_url(const Json& body) {
  const Json& url = member(body, "url");
  if (!url.is_string()) fail_field("url", "url must be a string, such as http://127.0.0.1:8100");
  try {
    return http::parse_url(url.get<std::string>());
  } catch (const Error& error) {
    fail_field("url", "{}", error.what());
  }
}

Role read_instance_role(const Json& body) {
  for (const Role role : {Role::kPrefill, Role::kDecode, Role::kAny}) {
    if (member(body, "role") == name_of(role)) return role;
  }
  fail_field("role", "role must be prefill, decode or any");
}

Json describe_costs(const std::optional<StepCosts>& costs) {
  if (!costs) return nullptr;
  return {{"step", costs->step},
          {"stream", costs->stream},
          {"context_token", costs->context_token},
          {"prompt_token", costs->prompt_token},
          {"attended_token", costs->attended_token}};
}

void change_instances(Context& context, const http::Request& request) {
  const Json body = parse_json(request.body, "the request body", {.max_values = 64});
  const http::Url url = read_instance_url(body);
  if (request.method == "POST") {
    context.add_instance(url, read_instance_role(body));
  } else if (!context.fleet.remove(url)) {
    fail(ErrorKind::kNotFound, "{} is not one of the router's instances", url.to_string());
  }
  log_info("{} {} the instance {}", request.peer_address, request.method == "POST" ? "added" : "removed",
           url.to_string());
}

}  // namespace

std::optional<std::string_view> admin_refusal(const http::Request& request, bool allow_remote) {
  if (request.header("Origin") || request.header("Sec-Fetch-Site").value_or("none") != "none") {
    return "/instances cannot be used from a web page";
  }
  const bool proxied = request.header("Forwarded") || request.header("X-Forwarded-For") || request.header("X-Real-IP");
  const bool local =
      request.peer_is_loopback && !proxied && names_this_machine(request.header("Host").value_or("localhost"));
  if (!local && !allow_remote) {
    return "/instances is only for clients on this machine that call it by address or as localhost; "
           "--allow-remote-admin opens it to all";
  }
  // Whoever adds an instance is sent other clients' prompts.
  if (request.method == "GET" || request.has_first_key == true) return std::nullopt;
  if (request.has_first_key == false) return "only the first API key may change the instances";
  if (allow_remote) return std::nullopt;
  const std::optional<uid_t> user = http::find_local_user(request);
  if (user == geteuid() || user == 0U) return std::nullopt;
  return "only the router's own user may change the instances; --api-key or --allow-remote-admin lets others";
}

http::Response handle_instances(Context& context, const http::Request& request) {
  if (const auto refusal = admin_refusal(request, context.options.remote_admin)) {
    return http::error_response(403, *refusal);
  }
  if (request.method != "GET") {
    // No form can send this type, and no script without the browser asking first.
    if (!request.header("Content-Type").value_or("").starts_with("application/json")) {
      return http::error_response(415, "send the body with Content-Type: application/json");
    }
    change_instances(context, request);
  }
  Json instances = Json::array();
  for (const InstancePtr& instance : context.fleet.members()) {
    instances.push_back({{"url", instance->url().to_string()},
                         {"name", instance->name()},
                         {"role", name_of(instance->role())},
                         {"present_role", name_of(instance->present_role())},
                         {"costs", describe_costs(instance->ledger.capacity().costs)},
                         {"health", name_of(instance->health())},
                         {"requests", instance->load},
                         {"models", instance->card().names},
                         {"adapters", instance->card().adapters},
                         {"identity", instance->card().identity},
                         {"standby", context.fleet.stands_by(*instance)}});
  }
  return http::json_response({{"instances", instances}});
}

}  // namespace estafet::router
