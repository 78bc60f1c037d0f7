// Answers one JSON request a line, so that tests can compare the tokenizer with Python's `tokenizers`.

#include <fmt/format.h>

#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "text/detokenizer.h"
#include "text/tokenizer.h"

namespace estafet {
namespace {

Json describe(const Tokenizer& tokenizer) {
  Json spellings = Json::array();
  Json special = Json::array();
  for (TokenId token = 0; token < tokenizer.vocabulary_size(); ++token) {
    spellings.push_back(tokenizer.token_spelling(token));
    if (tokenizer.is_special(token)) special.push_back(token);
  }
  return {{"spellings", spellings}, {"special", special}};
}

Json stream(const Tokenizer& tokenizer, const Json& request) {
  Detokenizer detokenizer(tokenizer, request.at("prompt").get<std::vector<TokenId>>(),
                          request.at("skip_special").get<bool>());
  Json pieces = Json::array();
  for (const Json& token : request.at("stream")) pieces.push_back(detokenizer.push(token.get<TokenId>()));
  pieces.push_back(detokenizer.finish());
  return pieces;
}

Json answer(std::optional<Tokenizer>& loaded, const Json& request) {
  if (request.contains("load")) {
    loaded = Tokenizer::load(request.at("load").get<std::string>());
    return loaded->vocabulary_size();
  }
  const Tokenizer& tokenizer = loaded.value();
  if (request.contains("encode")) {
    return tokenizer.encode(request.at("encode").get<std::string>(), request.at("add_special").get<bool>());
  }
  if (request.contains("decode")) {
    return tokenizer.decode(request.at("decode").get<std::vector<TokenId>>(), request.at("skip_special").get<bool>());
  }
  return request.contains("stream") ? stream(tokenizer, request) : describe(tokenizer);
}

}  // namespace
}  // namespace estafet

int main() {
  using estafet::Json;
  std::ios::sync_with_stdio(false);
  std::optional<estafet::Tokenizer> tokenizer;
  for (std::string line; std::getline(std::cin, line);) {
    // Json::dump throws on a piece that is not UTF-8, which dump_json would hide.
    try {
      fmt::print("{}\n", estafet::answer(tokenizer, Json::parse(line)).dump());
    } catch (const estafet::Error& error) {
      fmt::print("{}\n", estafet::dump_json({{"error", error.what()}}));
    }
  }
}
