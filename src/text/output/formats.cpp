#include "text/output/formats.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "text/output/markup.h"
#include "text/output/pending_text.h"

namespace estafet {
namespace {

template <typename Format>
const Format& format_named(std::span<const Format> formats, std::string_view name) {
  const auto found =
      std::ranges::find_if(formats, [&](const Format& format) { return std::ranges::count(format.names, name) > 0; });
  ESTAFET_CHECK(found != formats.end());
  return *found;
}

std::string filled_markup(std::string_view markup, std::string_view name, std::string_view key) {
  std::string text;
  for (const MarkupPiece& piece : pieces_of(markup)) {
    text += piece.text;
    if (piece.hole == Hole::kName) text += name;
    if (piece.hole == Hole::kKey) text += key;
    if (piece.hole == Hole::kId) text += "0";
    if (piece.hole == Hole::kType) text += "string";
    if (piece.hole == Hole::kQuoted) text += "true";
  }
  return text;
}

std::vector<TokenId> special_tokens_in(std::string_view markup, const Tokenizer& tokenizer) {
  std::vector<TokenId> tokens;
  for (TokenId token = 0; token < tokenizer.vocabulary_size(); ++token) {
    if (tokenizer.is_special(token) && markup.find(tokenizer.token_bytes(token)) != std::string_view::npos) {
      tokens.push_back(token);
    }
  }
  return tokens;
}

}  // namespace

const CallFormat& call_format(std::string_view name) { return format_named(call_formats(), name); }

const ReasoningFormat& reasoning_format(std::string_view name) { return format_named(reasoning_formats(), name); }

std::string example_call(const CallFormat& format, std::string_view name, std::string_view key,
                         std::string_view value) {
  const auto fill = [&](std::string_view markup) { return filled_markup(markup, name, key); };
  std::string arguments = fmt::format(R"({{"{}": "{}"}})", key, value);
  if (!format.key.empty()) arguments = fmt::format("{}{}{}", fill(format.key), value, fill(format.value_end));
  if (format.notation == Notation::kPython) arguments = fmt::format(R"({}="{}")", key, value);
  if (format.notation == Notation::kBareKeys) arguments = fmt::format("{0}:{1}{2}{1}", key, format.quote, value);
  return fill(format.opens.front()) + fill(format.heads.front()) + arguments + fill(format.tail) + fill(format.close);
}

Reasoning reasoning_after(const ReasoningFormat& format, std::string_view prompt) {
  prompt = without_trailing_space(prompt);
  if (prompt.ends_with(without_outer_space(format.start))) return Reasoning::kOpen;
  // In a format with channels, every message has this end marker, so it does not show that the reasoning is over.
  return prompt.ends_with(format.end) && !starts_with_tag(format.resume) ? Reasoning::kOff : Reasoning::kPossible;
}

std::vector<TokenId> find_special_markers(const CallFormat& format, const Tokenizer& tokenizer) {
  return special_tokens_in(
      fmt::format("{} {} {} {} {} {} {} {}", fmt::join(format.opens, " "), fmt::join(format.heads, " "), format.key,
                  format.value_end, format.quote, format.tail, format.separator, format.close),
      tokenizer);
}

std::vector<TokenId> find_special_markers(const ReasoningFormat& format, const Tokenizer& tokenizer) {
  return special_tokens_in(fmt::format("{} {} {} {} {}", format.start, format.end, format.resume, format.answer_start,
                                       fmt::join(format.frames, " ")),
                           tokenizer);
}

}  // namespace estafet
