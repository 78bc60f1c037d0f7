#pragma once

#include <map>
#include <vector>

#include "cuda/kernels/mixers/latent_arguments.h"
#include "cuda/mixers/context.h"

namespace estafet::cuda {

// Runs a step's indexers. Layers of one shape share the plan.
class RowSelector {
 public:
  // Tokens are taken in waves, which end before their scores pass this.
  static constexpr int64_t kMostScoreBytes = int64_t{128} << 20U;

  explicit RowSelector(const MixerContext& context) : context_(context) {}

  void start_step() { plans_.clear(); }
  // `arguments` has the keys and their encoding and size, any weights, and the form.
  void select(SelectArguments arguments, Rows rows, Tensor queries, Tensor selection);

 private:
  struct Wave {
    Global<const ScoreTile> tiles;
    int tile_count = 0;
    int most_tokens = 0;
    int pieces = 0;
    int64_t scores = 0;
  };

  std::vector<Wave> make_waves(const SelectionForm& form, Rows rows) const;

  MixerContext context_;
  std::map<std::vector<int>, std::vector<Wave>> plans_;
  Allocation packed_;
  Allocation scores_;
};

}  // namespace estafet::cuda
