#pragma once

#include <string_view>

#include "backend/tensor.h"
#include "cache/part.h"

namespace estafet {

inline constexpr std::string_view kHiddenPart = "hidden";

// A cache part with each token's hidden state, which every tensor rank holds. A drafter resumes from it.
struct HiddenPart {
  int layer = 0;
  int size = 0;
};

// Tensors have a row for each of the step's tokens.
class HiddenOps {
 public:
  virtual ~HiddenOps() = default;

  virtual Part cache_part(const HiddenPart& part) const = 0;
  virtual void write(const HiddenPart& part, Tensor states) = 0;
  // Gives each token the state of the one before it, as the cache has rounded it. Position 0 gets zeros.
  virtual void read_previous(const HiddenPart& part, Tensor output) = 0;
};

}  // namespace estafet
