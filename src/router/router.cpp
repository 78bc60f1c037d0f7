#include "router/router.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "http/error_response.h"
#include "router/admin.h"
#include "router/context.h"
#include "router/discovery.h"
#include "router/forward.h"
#include "router/leg.h"
#include "router/relay.h"
#include "translation/translated_reply.h"

namespace estafet::router {
namespace {

// A body is kept until its request ends, in case it has to be sent again.
constexpr size_t kMaxHeldBodyBytes = size_t{512} << 20U;

enum class Action : uint8_t { kGenerate, kForward, kResetCaches, kHealth, kLoad, kMetrics, kInstances };

struct Route {
  std::string_view path;
  std::string_view methods;
  Action action;
};

// Nothing else is passed on: an unknown route might act on a client's kv_transfer_params.
constexpr std::array kRoutes{
    Route{"/v1/completions", "POST", Action::kGenerate},
    Route{"/v1/chat/completions", "POST", Action::kGenerate},
    Route{"/v1/responses", "POST", Action::kGenerate},
    Route{"/v1/messages", "POST", Action::kGenerate},
    Route{"/v1/messages/count_tokens", "POST", Action::kForward},
    Route{"/v1/models", "GET", Action::kForward},
    Route{"/tokenize", "POST", Action::kForward},
    Route{"/detokenize", "POST", Action::kForward},
    Route{"/tokenizer_info", "GET", Action::kForward},
    Route{"/version", "GET", Action::kForward},
    Route{"/reset_prefix_cache", "POST", Action::kResetCaches},
    Route{"/health", "GET", Action::kHealth},
    Route{"/ping", "GET, POST", Action::kHealth},
    Route{"/load", "GET", Action::kLoad},
    Route{"/metrics", "GET", Action::kMetrics},
    Route{"/instances", "GET, POST, DELETE", Action::kInstances},
};

bool allows(const Route& route, const std::string& method) {
  return fmt::format(" {},", route.methods).find(fmt::format(" {},", method)) != std::string::npos;
}

http::Response wrong_method(const Route& route) {
  http::Response response = http::error_response(405, fmt::format("{} takes only {}", route.path, route.methods));
  response.headers.emplace_back("Allow", route.methods);
  return response;
}

}  // namespace

Router::Router(http::EventLoop& loop, const Options& options)
    : context_(std::make_unique<Context>(loop, options)),
      seed_counter_(options.seed ? mix64(*options.seed) : random_uint64()) {}

Router::~Router() = default;

void Router::handle(http::Request request, http::ReplyPtr reply) {
  Context& context = *context_;
  if (request.path.size() > 1 && request.path.ends_with('/')) request.path.pop_back();
  const auto* route = std::ranges::find(kRoutes, request.path, &Route::path);
  if (route == kRoutes.end()) fail(ErrorKind::kNotFound, "there is no route '{}'", request.path.substr(0, 200));
  if (!allows(*route, request.method)) return reply->send(wrong_method(*route));
  admit(request);

  switch (route->action) {
    case Action::kGenerate: {
      const auto translator = translation::translator_for(request.path);
      if (translator) reply = translated_reply(translator, std::move(reply));
      const auto relay = std::make_shared<Relay>(context, std::move(reply), request.body.size());
      return relay->start(std::move(request), mix64(seed_counter_++), translator);
    }
    case Action::kForward:
      return forward_to_any(context, request, std::move(reply));
    case Action::kResetCaches:
      return reset_prefix_caches(context, request, std::move(reply));
    case Action::kHealth:
      return reply->send(health());
    case Action::kLoad:
      return reply->send({.body = dump_json({{"server_load", context.running_requests}})});
    case Action::kMetrics:
      return reply->send({.content_type = "text/plain; version=0.0.4; charset=utf-8",
                          .body = render_metrics(context.counters, context.fleet, context.running_requests)});
    case Action::kInstances:
      return reply->send(handle_instances(context, request));
  }
}

void Router::admit(const http::Request& request) const {
  constexpr size_t kAlwaysAdmittedBytes = size_t{64} << 10U;
  const size_t bytes = request.body.size();
  if (bytes > kAlwaysAdmittedBytes && context_->held_body_bytes + bytes > kMaxHeldBodyBytes) {
    fail(ErrorKind::kOverloaded, "the router holds too many large requests; retry later");
  }
}

http::Response Router::health() const {
  if (starting_) return http::error_response(503, "the instances are still starting");
  if (!context_->fleet.can_serve()) return no_instance_response();
  return {.content_type = "text/plain"};
}

void Router::add_instance(const http::Url& url, Role role) { context_->add_instance(url, role); }

void Router::remove_instance(const http::Url& url) { context_->fleet.remove(url); }

bool Router::has_been_up(const http::Url& url) const {
  return std::ranges::any_of(context_->fleet.members(), [&](const InstancePtr& instance) {
    return instance->url() == url && instance->has_been_up();
  });
}

int Router::start_discovery(const Endpoint& address) {
  discovery_ = std::make_unique<Discovery>(*context_, address);
  return discovery_->port();
}

bool Router::is_idle() const { return context_->jobs.empty(); }

}  // namespace estafet::router
