#pragma once

#include <memory>
#include <string>
#include <vector>

#include "model/layers/pass.h"
#include "model/loading/loader.h"

namespace estafet {

// Normalises each of several groups of columns alone, with gains of its own.
class GroupedNorm {
 public:
  GroupedNorm() = default;
  GroupedNorm(const Loader& loader, const std::string& name, int groups, int group_size, const NormForm& form);

  // Further columns of the input are left out. The output may be the input.
  void run(Pass& pass, Tensor input, Tensor output) const;
  // Into a new buffer.
  Tensor run(Pass& pass, Tensor input) const;

 private:
  int group_size_ = 0;
  std::vector<std::unique_ptr<Norm>> norms_;
};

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
