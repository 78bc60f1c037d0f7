#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace estafet {

// In bytes.
struct TextRange {
  size_t begin = 0;
  size_t end = 0;
};

// Text that knows which of its bytes are trusted: those that the server or its template wrote, and no client.
struct MarkedText {
  std::string text;
  std::vector<TextRange> trusted;  // in order, and no two touch

  // `range` must not start before the last one ends.
  void trust(TextRange range);
  void shorten(size_t size);
};

// Whether `range` lies within one of `ranges`, which are in order.
bool lies_within(std::span<const TextRange> ranges, TextRange range);

// The part of `ranges` that lies in `window`, counted from its start.
std::vector<TextRange> ranges_in(std::span<const TextRange> ranges, TextRange window);

// Rewrites each stretch of trusted or untrusted text on its own, so that neither can turn into the other.
using RewriteStretch = std::function<std::string(std::string_view stretch, bool is_first, bool is_last)>;
MarkedText rewrite_stretches(std::string_view text, std::span<const TextRange> trusted, const RewriteStretch& rewrite);

}  // namespace estafet
