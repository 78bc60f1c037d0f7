// Parses answers in the formats that a chat template teaches: one JSON request a line in, one JSON answer a line out.

#include <iostream>
#include <string>

#include "base/json.h"
#include "text/chat/sources.h"
#include "text/output/format_trial.h"
#include "text/output/parser.h"

namespace estafet {
namespace {

Json parsed(const OutputSyntax& syntax, std::string_view text, size_t piece_bytes) {
  OutputParser parser(syntax);
  ParsedOutput output;
  for (size_t at = 0; at < text.size(); at += piece_bytes) parser.push(text.substr(at, piece_bytes), output);
  parser.finish(output);
  Json calls = Json::array();
  for (const ToolCallPiece& call : output.calls) calls.push_back(Json::array({call.name, call.arguments}));
  return {{"reasoning", output.reasoning}, {"content", output.content}, {"calls", calls}};
}

Json answer_to(const Json& request) {
  ChatTemplateFiles files;
  files.sources[kDefaultTemplateName] = request["template"];
  files.special_tokens = {{"bos_token", ""}, {"eos_token", "</s>"}};
  const OutputFormats formats = choose_output_formats(ChatTemplate::parse(files, ""), nullptr);
  if (!formats.unread_call.empty()) return {{"unread", formats.unread_call}};
  OutputSyntax syntax{.reasoning_format = formats.reasoning,
                      .calls = formats.calls,
                      .schemas = std::make_shared<const Json>(request["schemas"])};
  if (formats.reasoning != nullptr) {
    syntax.reasoning = reasoning_after(*formats.reasoning, request["prompt"].get<std::string>());
  }
  const std::string text = request["answer"];
  return {{"calls", formats.calls->names.front()},
          {"reasoning", formats.reasoning != nullptr ? formats.reasoning->names.front() : ""},
          {"whole", parsed(syntax, text, text.size())},
          {"bytewise", parsed(syntax, text, 1)}};
}

}  // namespace
}  // namespace estafet

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << estafet::dump_json(estafet::answer_to(estafet::parse_json(line, "the request"))) << '\n' << std::flush;
  }
}
