#include "grammar/token_masks.h"

#include <algorithm>
#include <bitset>
#include <cstring>
#include <span>
#include <utility>

#include "base/hash.h"
#include "grammar/rules/text_rule.h"

namespace estafet::grammar {
namespace {

// Walks sorted tokens like a trie, so a prefix that they share is tried once. `step(depth, byte)` goes on from its
// state after `depth` bytes. Where it is false, `stopped` gets all the tokens with that prefix. `passed` gets each
// other one.
template <typename Token, typename Step, typename Passed, typename Stopped>
void walk_tokens(std::span<const Token> tokens, const Step& step, const Passed& passed, const Stopped& stopped) {
  std::string_view reached;
  while (!tokens.empty()) {
    const std::string_view text = tokens.front().text;
    size_t depth = 0;
    while (depth < reached.size() && depth < text.size() && reached[depth] == text[depth]) ++depth;
    while (depth < text.size() && step(depth, static_cast<uint8_t>(text[depth]))) ++depth;
    reached = text.substr(0, depth);
    size_t count = 1;
    if (depth == text.size()) {
      passed(tokens.front());
    } else {
      const auto starts_alike = [start = text.substr(0, depth + 1)](const Token& token) {
        return token.text.starts_with(start);
      };
      while (count < tokens.size() && starts_alike(tokens[count])) count *= 2;
      count = std::partition_point(tokens.begin() + (count / 2), tokens.begin() + std::min(count, tokens.size()),
                                   starts_alike) -
              tokens.begin();
      stopped(tokens.first(count));
    }
    tokens = tokens.subspan(count);
  }
}

}  // namespace

TokenMasks::TokenMasks(std::vector<std::string> texts) : texts_(std::move(texts)) {
  size_t bytes = 0;
  for (TokenId token = 0; token < count_of(texts_); ++token) {
    if (!texts_[token].empty()) sorted_.push_back({texts_[token], token});
    longest_ = std::max(longest_, texts_[token].size());
    bytes += texts_[token].size();
  }
  std::ranges::sort(sorted_, {}, &Token::text);
  sorted_bytes_.reserve(bytes);
  for (Token& token : sorted_) {
    sorted_bytes_ += token.text;
    token.text = std::string_view(sorted_bytes_).substr(sorted_bytes_.size() - token.text.size());
  }
}

TokenMask TokenMasks::allowed(Run& run, const Paths& paths, std::string_view text) const {
  TokenMask mask(ceil_div(texts_.size(), kMaskWordBits));
  std::vector<Paths> levels(longest_ + 1);
  const auto try_tokens = [&](std::span<const Token> tokens) {
    const auto step = [&](size_t depth, uint8_t byte) {
      return run.advance(levels[depth], text.size() + depth, byte, levels[depth + 1]);
    };
    walk_tokens(tokens, step, [&](const Token& token) { allow_token(mask, token.id); }, [](std::span<const Token>) {});
  };

  Paths narrow;
  std::vector<std::pair<std::shared_ptr<const TextMask>, std::vector<Path>>> wide;
  for (const Path& path : paths.open) {
    const auto* rule = dynamic_cast<const TextRule*>(path.leaf);
    if (rule == nullptr || !rule->style().exits || path.scanner.is_inside_character()) {
      narrow.open.push_back(path);
      continue;
    }
    const std::shared_ptr<const TextMask> known = mask_in_text(*rule, path.scanner);
    auto alike = std::ranges::find(wide, known, [](const auto& group) { return group.first; });
    if (alike == wide.end()) alike = wide.emplace(wide.end(), known, std::vector<Path>());
    alike->second.push_back(path);
    const std::bitset<256> doubtful = rule->doubtful_bytes(path, text.substr(path.start));
    TokenMask inside = known->inside;
    levels[0].open = {path};
    for (size_t byte = 0; doubtful.any() && byte < doubtful.size(); ++byte) {
      if (!doubtful[byte]) continue;
      const auto tokens = std::ranges::equal_range(
          sorted_, byte, {}, [](const Token& token) -> size_t { return static_cast<uint8_t>(token.text[0]); });
      for (const Token& token : tokens) inside[token.id / kMaskWordBits] &= ~(1U << (token.id % kMaskWordBits));
      try_tokens({tokens.begin(), tokens.end()});
    }
    for (size_t word = 0; word < mask.size(); ++word) mask[word] |= inside[word];
  }
  for (auto& [known, alike] : wide) {
    levels[0].open = std::move(alike);
    try_tokens(known->leaving);
  }
  levels[0] = std::move(narrow);
  if (!levels[0].open.empty()) try_tokens(sorted_);
  return mask;
}

std::shared_ptr<const TokenMasks::TextMask> TokenMasks::mask_in_text(const TextRule& rule,
                                                                     const Scanner& scanner) const {
  const Language& language = rule.language();
  const TextStyle& style = rule.style();
  const Sha256 digest = sha256(fmt::format("{}{}{}", language.outlook(scanner.place(), static_cast<int64_t>(longest_)),
                                           style.escapes, *style.exits));
  uint64_t key = 0;
  std::memcpy(&key, digest.data(), sizeof(key));
  {
    const std::scoped_lock lock(mutex_);
    if (auto known = text_masks_.take(key)) {
      text_masks_.put(key, *known);
      return *std::move(known);
    }
  }
  auto found = std::make_shared<TextMask>(TextMask{.inside = TokenMask(ceil_div(texts_.size(), kMaskWordBits))});
  std::bitset<256> exits;
  for (const uint8_t byte : *style.exits) exits.set(byte);
  std::vector<Scanner> scanners(longest_ + 1, scanner);
  bool leaves = false;
  const auto step = [&](size_t depth, uint8_t byte) {
    leaves = exits[byte] && !scanners[depth].is_inside_character();
    return !leaves && (scanners[depth + 1] = scanners[depth]).advance(language, style.escapes, byte);
  };
  walk_tokens(
      std::span(sorted_), step, [&](const Token& token) { allow_token(found->inside, token.id); },
      [&](std::span<const Token> tokens) {
        if (leaves) found->leaving.insert(found->leaving.end(), tokens.begin(), tokens.end());
      });
  constexpr size_t kMostCachedLeaving = 16384;
  const std::scoped_lock lock(mutex_);
  if (found->leaving.size() <= kMostCachedLeaving) text_masks_.put(key, found);
  return found;
}

}  // namespace estafet::grammar
