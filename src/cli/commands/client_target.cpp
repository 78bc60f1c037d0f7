#include "cli/commands/client_target.h"

#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/json.h"
#include "cli/flags/environment.h"
#include "http/client.h"
#include "http/url.h"

namespace estafet {
namespace {

std::string first_served_model(const bench::Target& target, std::string_view model_flag) {
  const http::CallResult result =
      http::fetch(target.url, {.path = "/v1/models", .headers = target.headers}, {.timeout = target.request_timeout});
  if (result.failed()) fail(ErrorKind::kUnavailable, "{}; is a server running there?", result.error);
  const std::string origin = target.url.to_string() + "/v1/models";
  const int status = result.response.status;
  if (status == 401) fail(ErrorKind::kInvalid, "{} needs the right key: give it with --api-key", origin);
  const Json::json_pointer first("/data/0/id");
  const Json models = status == 200 ? parse_json(result.response.body, origin) : Json();
  if (!models.contains(first) || !models[first].is_string()) {
    fail(ErrorKind::kUnavailable, "{} lists no model (status {}): name one with --{}", origin, status, model_flag);
  }
  return models[first].get<std::string>();
}

// OPENAI_API_KEY is usually OpenAI's own key, so a server on another machine gets it only if it is named for it.
std::string default_key_for(const http::Url& url) {
  if (const auto key = environment_text("VLLM_API_KEY")) return *key;
  const std::string named = environment_text("OPENAI_BASE_URL").value_or("https://api.openai.com");
  const bool may_have_it = http::is_loopback_name(url.endpoint.host) || http::parse_url(named).endpoint == url.endpoint;
  return may_have_it ? environment_text("OPENAI_API_KEY").value_or("") : "";
}

ChildOptions serve_on(const Endpoint& endpoint, const std::vector<std::string>& arguments) {
  ChildOptions options{.args = {"serve", "--host", endpoint.host, "--port", std::to_string(endpoint.port)}};
  options.args.emplace_back("--disable-uvicorn-access-log");
  options.args.insert(options.args.end(), arguments.begin(), arguments.end());
  return options;
}

}  // namespace

Flag client_key_flag() {
  return {"api-key", FlagKind::kText, "",
          "Sent as a bearer token (default: VLLM_API_KEY, or on loopback and at OPENAI_BASE_URL, OPENAI_API_KEY)"};
}

http::Headers bearer_header(const std::string& key) {
  return key.empty() ? http::Headers{} : http::Headers{{"Authorization", "Bearer " + key}};
}

bench::Target find_client_target(const Flags& flags, const std::string& url, std::string_view model_flag,
                                 Duration timeout) {
  const http::Url server = http::parse_url(url);
  bench::Target target{
      .url = server,
      .model = flags.text(model_flag),
      .headers = bearer_header(flags.given("api-key") ? flags.text("api-key") : default_key_for(server)),
      .request_timeout = timeout};
  // OpenAI's clients take a base URL that ends so.
  constexpr std::string_view kVersion = "/v1";
  if (target.url.path.ends_with(kVersion)) target.url.path.resize(target.url.path.size() - kVersion.size());
  if (target.model.empty()) target.model = first_served_model(target, model_flag);
  return target;
}

LocalServer::LocalServer(const std::vector<std::string>& serve_arguments)
    : url_{.endpoint = {"127.0.0.1", free_loopback_port()}}, process_(serve_on(url_.endpoint, serve_arguments)) {
  while (http::fetch(url_, {.path = "/health"}, {.timeout = std::chrono::seconds(5)}).response.status != 200) {
    if (const auto status = process_.poll()) {
      fail(ErrorKind::kUnavailable, "the server {} before it was ready", status->to_string());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

}  // namespace estafet
