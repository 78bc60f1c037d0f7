#include "api/served_model.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/chat/control_tokens.h"

namespace estafet::api {

ServedModel::ServedModel(ApiOptions given_options, std::optional<Tokenizer> given_tokenizer,
                         ChatTemplate given_template)
    : options(std::move(given_options)),
      tokenizer(std::move(given_tokenizer)),
      chat_template(std::move(given_template)),
      tool_format(options.tool_format.value_or(tool_format_of(chat_template.source(/*for_tools=*/true)))),
      parses_free_calls(options.auto_tool_choice.value_or(tool_format != ToolFormat::kNone)),
      parses_reasoning(options.reasoning_parser.value_or(has_reasoning(chat_template.source()))) {
  if (parses_free_calls && tool_format == ToolFormat::kNone) {
    fail(ErrorKind::kInvalid,
         "--enable-auto-tool-choice needs --tool-call-parser: the chat template has no known form of tool call");
  }
  if (!tokenizer) return;
  control_tokens = find_control_tokens(*tokenizer, chat_template);
  special_markers = find_special_markers(*tokenizer);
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
              fmt::format("The model {} does not exist. This server serves '{}'.", quote(field->text()), name()),
              "model");
}

const Tokenizer& ServedModel::tokenizer_for(std::string_view path) const {
  if (!tokenizer) refuse(path, "needs a tokenizer, but the server was started with --skip-tokenizer-init");
  return *tokenizer;
}

}  // namespace estafet::api
