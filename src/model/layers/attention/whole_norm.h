#pragma once

#include <memory>
#include <string>

#include "model/layers/pass.h"
#include "model/loading/loader.h"

namespace estafet {

// One norm of all heads together, of which a tensor rank holds some. Every rank gathers them all, so that the sum of
// squares has one order.
class WholeNorm {
 public:
  WholeNorm(const Loader& loader, const std::string& name, int heads, Range own, int head_size, const NormForm& form);

  // In place, on this rank's heads.
  void run(Pass& pass, Tensor own_heads) const;

 private:
  int heads_;
  int head_size_;
  Range own_;
  std::unique_ptr<Norm> norm_;
};

}  // namespace estafet
