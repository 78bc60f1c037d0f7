#pragma once

#include <map>
#include <vector>

#include "cuda/kernels/mixers/latent_arguments.h"
#include "cuda/mixers/context.h"

namespace estafet::cuda {

// Deals a step's attention over lists of rows out to blocks. Layers of one shape share the plan.
class RowAttentionPlanner {
 public:
  // What the partial results may take. Tiles past it fold their spans in place, to the same bits.
  static constexpr int64_t kMostPartialBytes = int64_t{128} << 20U;

  explicit RowAttentionPlanner(const MixerContext& context) : context_(context) {}

  void start_step() { works_.clear(); }
  // It fills in the tensors, the tiles and the partial results.
  void attend(RowAttentionArguments arguments, Rows rows, Tensor queries, Tensor output);

 private:
  struct Work {
    Global<const RowTile> tiles;
    int tile_count = 0;
    int most_queries = 0;
    int variant = 0;  // among kRowAttentionTiles
    int64_t partial_bytes = 0;
  };

  Work make_work(const RowAttentionArguments& arguments, Rows rows) const;

  MixerContext context_;
  std::map<std::vector<int>, Work> works_;
  Allocation partials_;
};

// `selection` may have no columns.
RowList list_of_rows(const CellGrid& cells, RowListForm form, Tensor selection);

}  // namespace estafet::cuda
