#include "cli/front/openapi.h"

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

#include "base/json.h"
#include "base/strings.h"
#include "base/version.h"
#include "cli/flags/flag_value.h"
#include "cli/front/openapi_schemas.h"
#include "cli/split.h"
#include "http/guard.h"
#include "http/local_call.h"
#include "http/routes.h"

namespace estafet {
namespace {

constexpr const char* kOpenApiPath = "/openapi.json";

// The schemas are named as in openapi_schemas(). With no reply schema, the reply is plain text.
struct RouteDescription {
  const char* path;
  const char* summary;
  const char* reply = nullptr;
  const char* request = nullptr;
  bool streams = false;
};

constexpr RouteDescription kRouteDescriptions[] = {
    {"/v1/completions", "Continue a prompt", "Completion", "CompletionRequest", true},
    {"/v1/chat/completions", "Answer a conversation", "Completion", "ChatRequest", true},
    {"/v1/responses", "Answer in the form of OpenAI's Responses API", "Object", "ResponsesRequest", true},
    {"/v1/messages", "Answer in the form of Anthropic's Messages API", "Object", "MessagesRequest", true},
    {"/v1/messages/count_tokens", "Count the tokens of a Messages request", "Object", "MessagesRequest"},
    {"/v1/embeddings", "Turn texts into vectors", "Object", "Object"},
    {"/rerank", "Order documents by how well they match a query", "Object", "Object"},
    {"/v1/rerank", "The same as /rerank", "Object", "Object"},
    {"/v2/rerank", "The same as /rerank", "Object", "Object"},
    {"/score", "Score pairs of texts", "Object", "Object"},
    {"/v1/score", "The same as /score", "Object", "Object"},
    {"/classify", "Give each text a label", "Object", "Object"},
    {"/v1/models", "List the served model's names", "ModelList"},
    {"/v1/models/{model}", "Show one of them", "Object"},
    {"/v1/completions/render", "Show the tokens and settings of each prompt", "List", "CompletionRequest"},
    {"/v1/chat/completions/render", "Show the tokens and settings of a conversation", "Object", "ChatRequest"},
    {"/v1/responses/render", "The same for a Responses request", "Object", "ResponsesRequest"},
    {"/v1/messages/render", "The same for a Messages request", "Object", "MessagesRequest"},
    {"/v1/load_lora_adapter", "Load or replace a LoRA adapter", nullptr, "Object"},
    {"/v1/unload_lora_adapter", "Unload a LoRA adapter", nullptr, "Object"},
    {"/tokenize", "Turn a prompt or messages into token ids", "Tokens", "TokenizeRequest"},
    {"/detokenize", "Turn token ids into text", "Object", "DetokenizeRequest"},
    {"/tokenizer_info", "Show the special tokens and the chat template", "Object"},
    {"/reset_prefix_cache", "Empty the prefix cache", "Object"},
    {"/instances", "List, add or remove the router's instances", "Object", "Instance"},
    {"/health", "Answer 200 if requests can be served"},
    {"/ping", "Answer 200 if requests can be served"},
    {"/load", "Count the generation requests in progress", "Object"},
    {"/version", "Show the release", "Object"},
    {"/metrics", "Show the metrics, for Prometheus"},
    {"/overview", "Show the metrics that the page draws"},
    {kOpenApiPath, "Show this description", "Object"},
};

Json json_content(std::string_view schema) {
  Json content;
  content["application/json"]["schema"]["$ref"] = fmt::format("#/components/schemas/{}", schema);
  return content;
}

Json describe_operation(const RouteDescription& route, const std::string& method) {
  Json content = route.reply == nullptr ? Json{{"text/plain", Json::object()}} : json_content(route.reply);
  if (route.streams) content["text/event-stream"] = Json::object();
  Json operation{{"summary", route.summary}};
  if (route.request != nullptr && method != "GET") {
    operation["requestBody"] = {{"required", true}, {"content", json_content(route.request)}};
  }
  if (std::string_view(route.path).ends_with("{model}")) {
    operation["parameters"][0] = {{"name", "model"}, {"in", "path"}, {"required", true}, {"schema", Json::object()}};
  }
  operation["responses"]["200"] = {{"description", "Success"}, {"content", std::move(content)}};
  operation["responses"]["default"] = {{"description", "Failure"}, {"content", json_content("Error")}};
  if (http::is_public_path(route.path)) operation["security"] = Json::array();
  return operation;
}

// No route takes OPTIONS, so each answers 405 and lists what it does take.
std::string methods_of(const http::Handler& routes, const std::string& path) {
  if (path == kOpenApiPath) return "GET";
  const http::Response answer = http::ask_handler(routes, {.method = "OPTIONS", .path = path});
  std::string methods(http::find_header(answer.headers, "Allow").value_or(""));
  std::erase(methods, ' ');
  return methods;
}

http::Response describe_routes(const http::Handler& routes, const std::string& root_path) {
  Json document{{"openapi", "3.1.0"}, {"info", {{"title", "Estafet"}, {"version", version()}}}};
  if (!root_path.empty()) document["servers"][0]["url"] = root_path;
  for (const RouteDescription& route : kRouteDescriptions) {
    for (const std::string& method : split(methods_of(routes, route.path), ',')) {
      if (!method.empty()) document["paths"][route.path][to_lower_case(method)] = describe_operation(route, method);
    }
  }
  document["security"][0]["key"] = Json::array();
  document["components"]["securitySchemes"]["key"] = {{"type", "http"}, {"scheme", "bearer"}};
  document["components"]["schemas"] = openapi_schemas();
  return {.body = dump_json(document)};
}

}  // namespace

http::Handler with_openapi_route(http::Handler routes, std::string root_path) {
  return [routes = std::move(routes), root = std::move(root_path)](http::Request request, http::ReplyPtr reply) {
    if (request.path != kOpenApiPath) return routes(std::move(request), std::move(reply));
    if (request.method == "GET") return reply->send(describe_routes(routes, root));
    reply->send(http::wrong_method_response(kOpenApiPath, "GET"));
  };
}

}  // namespace estafet
