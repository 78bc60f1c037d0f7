#include "cli/front/openapi.h"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "base/strings.h"
#include "base/version.h"
#include "cli/flags/text_parsing.h"
#include "http/guard.h"
#include "http/handler.h"
#include "http/routes.h"

namespace estafet {
namespace {

// Fields of the same JSON types. Both are words with spaces between them.
struct FieldGroup {
  std::string_view types;
  std::string_view names;
};

// Null means absent, so every field that is not required may be null. Other fields are ignored.
Json object_schema(std::initializer_list<FieldGroup> groups, const std::vector<std::string>& required = {}) {
  Json schema{{"type", "object"}, {"properties", Json::object()}, {"required", required}};
  for (const FieldGroup& group : groups) {
    for (const std::string& name : split(group.names, ' ')) {
      Json& types = schema["properties"][name]["type"] = split(group.types, ' ');
      if (std::ranges::count(required, name) == 0) types.push_back("null");
    }
  }
  return schema;
}

Json generation_schema(Json own) {
  own["properties"].update(object_schema({
      {"string", "model request_id cache_salt truncation_side"},
      {"integer", "max_tokens min_tokens n top_k seed prompt_logprobs priority truncate_prompt_tokens"},
      {"number", "temperature top_p min_p repetition_penalty presence_penalty frequency_penalty"},
      {"boolean", "stream echo ignore_eos add_special_tokens skip_special_tokens include_stop_str_in_output"},
      {"boolean", "return_token_ids return_tokens_as_token_ids"},
      {"string array", "stop"},
      {"array", "stop_token_ids allowed_token_ids bad_words"},
      {"object", "logit_bias stream_options response_format structured_outputs kv_transfer_params"},
  })["properties"]);
  return own;
}

void add_request_schemas(Json& schemas) {
  schemas["CompletionRequest"] =
      generation_schema(object_schema({{"string array", "prompt"}, {"integer", "logprobs"}}, {"prompt"}));
  schemas["ChatRequest"] = generation_schema(
      object_schema({{"array", "messages tools documents"},
                     {"string object", "tool_choice"},
                     {"integer", "max_completion_tokens top_logprobs"},
                     {"boolean", "logprobs parallel_tool_calls add_generation_prompt continue_final_message"},
                     {"boolean", "return_prompt_text"},
                     {"string", "reasoning_effort chat_template"},
                     {"object", "chat_template_kwargs"}},
                    {"messages"}));
  schemas["ResponsesRequest"] = object_schema({{"string array", "input"},
                                               {"string", "model instructions"},
                                               {"integer", "max_output_tokens"},
                                               {"number", "temperature top_p"},
                                               {"boolean", "stream parallel_tool_calls"},
                                               {"array", "tools"},
                                               {"string object", "tool_choice"},
                                               {"object", "text reasoning"}},
                                              {"input"});
  schemas["MessagesRequest"] = object_schema({{"array", "messages tools stop_sequences"},
                                              {"string", "model"},
                                              {"string array", "system"},
                                              {"integer", "max_tokens top_k"},
                                              {"number", "temperature top_p"},
                                              {"boolean", "stream"},
                                              {"object", "tool_choice"}},
                                             {"messages"});
  schemas["TokenizeRequest"] =
      object_schema({{"string", "model prompt"},
                     {"array", "messages tools"},
                     {"boolean", "add_special_tokens add_generation_prompt return_token_strs"}});
  schemas["DetokenizeRequest"] = object_schema({{"string", "model"}, {"array", "tokens"}}, {"tokens"});
  schemas["Instance"] = object_schema({{"string", "url role"}}, {"url"});
}

void add_reply_schemas(Json& schemas) {
  schemas["Object"] = object_schema({});
  schemas["List"] = {{"type", "array"}};
  schemas["Completion"] = object_schema({{"string", "id object model"},
                                         {"integer", "created"},
                                         {"array", "choices"},
                                         {"object", "usage kv_transfer_params"}},
                                        {"id", "object", "model", "created", "choices", "usage"});
  schemas["ModelList"] = object_schema({{"string", "object"}, {"array", "data"}}, {"object", "data"});
  schemas["Tokens"] =
      object_schema({{"integer", "count max_model_len"}, {"array", "tokens token_strs"}}, {"count", "tokens"});
  schemas["Error"] = object_schema({}, {"error"});
  schemas["Error"]["properties"]["error"] =
      object_schema({{"string", "message type param"}, {"integer", "code"}}, {"message", "type"});
}

// The JSON schemas of the bodies of requests and replies, by name.
Json openapi_schemas() {
  Json schemas;
  add_request_schemas(schemas);
  add_reply_schemas(schemas);
  return schemas;
}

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
