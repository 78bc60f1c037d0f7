#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "text/marked_text.h"

namespace estafet::jinja {

// The memory that holds trusted text. Strings never move or change during a render, so a slice needs no bookkeeping,
// and a copy that nobody reports is merely untrusted.
class TrustedBytes {
 public:
  void add(std::string_view text);
  // Counted from the start of `text`.
  std::vector<TextRange> find_in(std::string_view text) const;

 private:
  std::map<uintptr_t, uintptr_t> begin_by_end_;  // no two touch
};

}  // namespace estafet::jinja
