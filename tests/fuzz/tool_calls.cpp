#include <map>
#include <tuple>

#include "base/json.h"
#include "base/utf8.h"
#include "fuzzing.h"
#include "text/output/parser.h"

namespace estafet {
namespace {

// A piece is whole characters, as the detokenizer gives them.
auto parse_in_pieces(const OutputSyntax& syntax, std::string_view text, size_t piece_bytes) {
  OutputParser parser(syntax);
  ParsedOutput output;
  while (!text.empty()) {
    size_t length = 0;
    while (length < std::min(piece_bytes, text.size())) length += decode_utf8(text.substr(length)).length;
    parser.push(text.substr(0, length), output);
    text.remove_prefix(length);
  }
  parser.finish(output);
  std::map<int, std::pair<std::string, std::string>> calls;
  for (const ToolCallPiece& piece : output.calls) {
    ESTAFET_CHECK(0 <= piece.index && piece.index < parser.call_count());
    calls[piece.index].first += piece.name;
    calls[piece.index].second += piece.arguments;
  }
  return std::tuple(output.reasoning, output.content, calls);
}

}  // namespace

// The first three bytes choose the syntax. How the rest is cut must make no difference.
void fuzz(std::string_view input) {
  static const auto schemas = std::make_shared<const Json>(Json::parse(R"({"f": {"properties": {
    "s": {"type": "string"}, "n": {"type": "integer"}, "o": {"type": ["object", "null"]}}}})"));
  if (input.size() < 3) return;
  const auto choice = [&](size_t at) { return static_cast<unsigned char>(input[at]); };
  const OutputSyntax syntax{.reasoning_format = &reasoning_formats()[choice(1) % reasoning_formats().size()],
                            .reasoning = static_cast<Reasoning>(choice(2) % 3),
                            .calls = &call_formats()[choice(0) % call_formats().size()],
                            .parallel_calls = choice(2) < 128,
                            .forced = (choice(2) & 64U) != 0,
                            .schemas = schemas};
  // Each format has markup of its own, which no seed need spell: the bytes 1 to 4 stand for it.
  std::string text;
  for (const char byte : to_valid_utf8(input.substr(3))) {
    if (byte == '\1' || byte == '\2') {
      const std::string call = example_call(*syntax.calls, "f", "s", "\1");
      text += byte == '\1' ? call.substr(0, call.find('\1')) : call.substr(call.find('\1') + 1);
    } else if (byte == '\3' || byte == '\4') {
      text += byte == '\3' ? syntax.reasoning_format->start : syntax.reasoning_format->end;
    } else {
      text += byte;
    }
  }
  const auto whole = parse_in_pieces(syntax, text, text.size());
  for (const size_t piece_bytes : {1, 5}) ESTAFET_CHECK(parse_in_pieces(syntax, text, piece_bytes) == whole);
}

}  // namespace estafet
