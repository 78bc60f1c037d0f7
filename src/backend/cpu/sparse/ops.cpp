#include <algorithm>
#include <vector>

#include "backend/cpu/attention/attention.h"
#include "backend/cpu/context.h"
#include "backend/cpu/sparse/block_selector.h"
#include "backend/sparse_ops.h"
#include "base/error.h"

namespace estafet::cpu {
namespace {

BlockSelection groups_and_tails(std::span<const TokenRun> runs, Tensor selection, int group_size, int kv_heads) {
  BlockSelection all{group_size};
  all.blocks.reserve(static_cast<size_t>(selection.rows) * kv_heads);
  for (const TokenRun& run : runs) {
    for (int token = 0; token < run.count; ++token) {
      const int32_t* groups = selection.row<int32_t>(run.row + token);
      std::vector<int> blocks(groups, std::find(groups, groups + selection.columns, -1));
      if (const int seen = run.position + token + 1; seen % group_size != 0) blocks.push_back(seen / group_size);
      all.blocks.insert(all.blocks.end(), kv_heads, blocks);
    }
  }
  return all;
}

class CpuSparseOps final : public SparseOps {
 public:
  explicit CpuSparseOps(Context& context) : context_(context) {}

  void write_index(const Attention& attention, Tensor index_keys) override {
    write_index_cells(context_.machine, attention, index_cells(context_.cache(), attention), context_.step, index_keys);
  }

  void attend(const Attention& attention, Rows rows, Tensor index_queries, Tensor queries, Tensor output) override {
    const std::span<const TokenRun> runs = context_.step.runs_of(rows);
    ESTAFET_CHECK(index_queries.rows == queries.rows);
    const PartCells keys = index_cells(context_.cache(), attention);
    const BlockSelection blocks =
        select_blocks(context_.machine, context_.scratch, attention, keys, runs, index_queries);
    attend_blocks(attention, runs, blocks, queries, output);
  }

  void attend_groups(const Attention& attention, Rows rows, Tensor selection, int group_size, Tensor queries,
                     Tensor output) override {
    const std::span<const TokenRun> runs = context_.step.runs_of(rows);
    ESTAFET_CHECK(selection.dtype == DType::kInt32 && selection.rows == queries.rows);
    attend_blocks(attention, runs, groups_and_tails(runs, selection, group_size, attention.kv_heads), queries, output);
  }

 private:
  void attend_blocks(const Attention& attention, std::span<const TokenRun> runs, const BlockSelection& blocks,
                     Tensor queries, Tensor output) {
    const LayerCells cells = attention_cells(context_.cache(), attention, context_.machine);
    run_attention(context_.machine, context_.scratch, attention, cells, runs, queries, output, &blocks);
  }

  Context& context_;
};

}  // namespace

std::unique_ptr<SparseOps> make_sparse_ops(Context& context) { return std::make_unique<CpuSparseOps>(context); }

}  // namespace estafet::cpu
