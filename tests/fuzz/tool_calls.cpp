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

// The first byte chooses the syntax. How the rest is cut must make no difference.
void fuzz(std::string_view input) {
  static const auto schemas = std::make_shared<const Json>(Json::parse(R"({"f": {"properties": {
    "s": {"type": "string"}, "n": {"type": "integer"}, "o": {"type": ["object", "null"]}}}})"));
  if (input.empty()) return;
  const auto choice = static_cast<unsigned char>(input.front());
  const OutputSyntax syntax{.reasoning = static_cast<Reasoning>(choice / 4 % 3),
                            .tools = static_cast<ToolFormat>(choice % 4),
                            .parallel_calls = choice < 128,
                            .schemas = schemas};
  const std::string text = to_valid_utf8(input.substr(1));
  const auto whole = parse_in_pieces(syntax, text, text.size());
  for (const size_t piece_bytes : {1, 5}) ESTAFET_CHECK(parse_in_pieces(syntax, text, piece_bytes) == whole);
}

}  // namespace estafet
