#include <algorithm>
#include <vector>

#include "backend/cpu/attention.h"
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
      const float* groups = selection.data + (run.row + token) * selection.stride;
      std::vector<int> blocks(groups, std::find(groups, groups + selection.columns, -1.0F));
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
    write_index_cells(context_.machine, attention, index_cells(cache(), attention), context_.step, index_keys);
  }

  void attend(const Attention& attention, Rows rows, Tensor index_queries, Tensor queries, Tensor output) override {
    Machine& machine = context_.machine;
    const std::span<const TokenRun> runs = context_.step.runs_of(rows);
    ESTAFET_CHECK(index_queries.rows == queries.rows);
    const BlockSelection selection =
        select_blocks(machine, context_.scratch, attention, index_cells(cache(), attention), runs, index_queries);
    run_attention(machine, context_.scratch, attention, attention_cells(cache(), attention, machine), runs, queries,
                  output, &selection);
  }

  void attend_groups(const Attention& attention, Rows rows, Tensor selection, int group_size, Tensor queries,
                     Tensor output) override {
    Machine& machine = context_.machine;
    const std::span<const TokenRun> runs = context_.step.runs_of(rows);
    ESTAFET_CHECK(selection.rows == queries.rows);
    const BlockSelection blocks = groups_and_tails(runs, selection, group_size, attention.kv_heads);
    run_attention(machine, context_.scratch, attention, attention_cells(cache(), attention, machine), runs, queries,
                  output, &blocks);
  }

 private:
  const HostCache& cache() const {
    ESTAFET_CHECK(context_.cache.has_value());
    return *context_.cache;
  }

  Context& context_;
};

}  // namespace

std::unique_ptr<SparseOps> make_sparse_ops(Context& context) { return std::make_unique<CpuSparseOps>(context); }

}  // namespace estafet::cpu
