#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace estafet::bpe {

// Rewrites text before it is split.
class Normalizer {
 public:
  using Step = std::function<std::string(std::string_view stretch, bool is_first, bool is_last)>;

  explicit Normalizer(const Json& section);

  // A text may come in stretches, of which only the first and the last get what is done to its ends.
  std::string apply(std::string_view stretch, bool is_first = true, bool is_last = true) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace estafet::bpe
