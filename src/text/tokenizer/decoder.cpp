#include <array>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/stages.h"
#include "text/tokenizer/tokenizer_file.h"
#include "text/tokenizer/vocabulary.h"

namespace estafet::tokenizer {
namespace {

void decode_byte_level(DecodedToken& token) {
  if (std::optional<std::string> bytes = from_byte_level(token.bytes)) token.bytes = std::move(*bytes);
}

void decode_fallback_byte(DecodedToken& token) {
  if (const std::optional<char> byte = from_fallback_spelling(token.bytes)) {
    token.bytes.assign(1, *byte);
    token.fallback_byte = true;
  }
}

void separate_with_space(DecodedToken& token) {
  if (!token.first) token.bytes.insert(0, 1, ' ');
}

// A lone byte of a longer character is not text that a pattern can search.
Decoder::Step replace_step(const Pattern& pattern, const std::string& content, const std::string& content_in_first) {
  return [=](DecodedToken& token) {
    if (token.fallback_byte && static_cast<unsigned char>(token.bytes[0]) >= 0x80) return;
    token.bytes = pattern.replace_all(token.bytes, token.first ? content_in_first : content);
  };
}

Decoder::Step strip_step(const Json& config, bool fused) {
  if (!fused || config.at("start").get<size_t>() > 1 || config.at("stop").get<size_t>() > 0) {
    fail(ErrorKind::kUnsupported, "Strip is supported only after Fuse, for one character at the start");
  }
  const std::string prefix = config.at("start") == 1 ? config.at("content").get<std::string>() : "";
  return [prefix](DecodedToken& token) {
    if (token.first && token.bytes.starts_with(prefix)) token.bytes.erase(0, prefix.size());
  };
}

// A piece that continues a word loses its mark, and any other follows a space.
Decoder::Step word_piece_step(const Json& config) {
  static constexpr auto kCleanups = std::to_array<std::pair<std::string_view, std::string_view>>({
      {" .", "."},
      {" ?", "?"},
      {" !", "!"},
      {" ,", ","},
      {" ' ", "'"},
      {" n't", "n't"},
      {" 'm", "'m"},
      {" do not", " don't"},
      {" 's", "'s"},
      {" 've", "'ve"},
      {" 're", "'re"},
  });
  return [prefix = config.value("prefix", "##"), cleans = config.value("cleanup", true)](DecodedToken& token) {
    if (!token.first && token.bytes.starts_with(prefix)) {
      token.bytes.erase(0, prefix.size());
    } else {
      separate_with_space(token);
    }
    if (!cleans) return;
    for (const auto& [spaced, closed] : kCleanups) {
      if (token.bytes.find(spaced) == std::string::npos) continue;
      token.bytes = Pattern::literal(std::string(spaced)).replace_all(token.bytes, closed);
    }
  };
}

Decoder::Step token_step(const Json& config) {
  const std::string type = component_type(config);
  if (type == "ByteLevel") return decode_byte_level;
  if (type == "ByteFallback") return decode_fallback_byte;
  if (type == "WordPiece") return word_piece_step(config);
  if (type == "Replace") {
    const auto content = config.at("content").get<std::string>();
    return replace_step(Pattern::from_json(config.at("pattern")), content, content);
  }
  if (type == "Metaspace") {
    const Metaspace metaspace(config);
    return replace_step(Pattern::literal(metaspace.replacement), " ", metaspace.prepend_to_first ? "" : " ");
  }
  refuse_component(config, "ByteLevel, ByteFallback, Metaspace, WordPiece, Replace, Fuse and Strip");
}

}  // namespace

Decoder::Decoder(const Json& section) {
  if (section.is_null()) steps_.emplace_back(separate_with_space);
  std::string fused_by;  // after it, a step would see the whole text as one token
  for (const Json* config : flatten_sequence(section, "decoders")) {
    const std::string type = component_type(*config);
    if (type == "Strip") {
      steps_.push_back(strip_step(*config, !fused_by.empty()));
    } else if (type != "Fuse") {
      steps_.push_back(token_step(*config));
      if (!fused_by.empty()) fail(ErrorKind::kUnsupported, "{} after {} is not supported", type, fused_by);
    }
    if (type == "Fuse" || type == "ByteLevel") fused_by = type;
  }
}

DecodedToken Decoder::decode(std::string_view spelling, bool first) const {
  DecodedToken token{.bytes = std::string(spelling), .first = first};
  if (spelling.empty()) return token;
  for (const Step& step : steps_) step(token);
  return token;
}

}  // namespace estafet::tokenizer
