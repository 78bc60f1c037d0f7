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
  using Step = std::function<std::string(std::string_view)>;

  explicit Normalizer(const Json& section);

  std::string apply(std::string_view text) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace estafet::bpe
