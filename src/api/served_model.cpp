#include "api/served_model.h"

#include <algorithm>
#include <utility>

#include "api/adapters.h"
#include "base/error.h"
#include "text/chat/control_tokens.h"

namespace estafet::api {

ServedModel::ServedModel(ApiOptions given_options, std::optional<Tokenizer> given_tokenizer,
                         ChatTemplate given_template)
    : options(std::move(given_options)),
      tokenizer(std::move(given_tokenizer)),
      chat_template(std::move(given_template)) {
  const bool no_calls = options.tool_call_parser == "none";
  const bool no_reasoning = options.reasoning_parser == "none";
  formats = choose_output_formats(chat_template, tokenizer ? &*tokenizer : nullptr,
                                  no_calls ? "hermes" : options.tool_call_parser,
                                  no_reasoning ? "" : options.reasoning_parser);
  if (no_reasoning) formats.reasoning = nullptr;
  const bool knows_calls = !no_calls && formats.unread_call.empty();
  parses_free_calls = options.auto_tool_choice.value_or(knows_calls);
  if (parses_free_calls && !knows_calls) {
    fail(ErrorKind::kInvalid,
         "--enable-auto-tool-choice needs --tool-call-parser: the chat template has no known form of tool call");
  }
  if (!tokenizer) return;
  control_tokens = find_control_tokens(*tokenizer, chat_template);
  if (formats.reasoning != nullptr) reasoning_markers = find_special_markers(*formats.reasoning, *tokenizer);
  special_markers = find_special_markers(*formats.calls, *tokenizer);
  special_markers.insert(special_markers.end(), reasoning_markers.begin(), reasoning_markers.end());
  if (options.end_tokens.empty()) return;
  grammars = std::make_shared<grammar::Compiler>(grammar::Vocabulary{.tokenizer = *tokenizer,
                                                                     .size = options.vocabulary_size,
                                                                     .end_tokens = options.end_tokens,
                                                                     .markers = special_markers});
}

void ServedModel::check_name(const Field& body) const {
  const std::optional<Field> field = body.find("model");
  if (!field || field->text().empty()) return;
  if (std::ranges::find(options.served_names, field->text()) != options.served_names.end()) return;
  throw Error(ErrorKind::kNotFound,
              fmt::format("The model {} does not exist. This server serves '{}'{}.", quote(field->text()), name(),
                          options.adapters ? ", and the adapters that /v1/models lists" : ""),
              "model");
}

std::shared_ptr<const Adapter> ServedModel::find_adapter(const Field& body, std::string_view digest) const {
  const std::optional<Field> field = body.find("model");
  std::shared_ptr<const Adapter> adapter = field && options.adapters ? options.adapters->find(field->text()) : nullptr;
  if (!digest.empty() && (!adapter || adapter->digest != digest)) {
    fail(ErrorKind::kUnavailable, "this instance does not have the adapter that the request is meant for");
  }
  if (!adapter) check_name(body);
  return adapter;
}

const Tokenizer& ServedModel::tokenizer_for(std::string_view path) const {
  if (!tokenizer) refuse(path, "needs a tokenizer, but the server was started with --skip-tokenizer-init");
  return *tokenizer;
}

}  // namespace estafet::api
