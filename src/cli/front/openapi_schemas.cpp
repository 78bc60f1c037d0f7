#include "cli/front/openapi_schemas.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "cli/split.h"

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

}  // namespace

Json openapi_schemas() {
  Json schemas;
  add_request_schemas(schemas);
  add_reply_schemas(schemas);
  return schemas;
}

}  // namespace estafet
