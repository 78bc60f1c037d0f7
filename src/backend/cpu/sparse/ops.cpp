#include "backend/cpu/attention.h"
#include "backend/cpu/context.h"
#include "backend/cpu/sparse/block_selector.h"
#include "backend/sparse_ops.h"
#include "base/error.h"

namespace estafet::cpu {
namespace {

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
