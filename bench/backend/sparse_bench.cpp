// One layer's latent attention and indexer at DeepSeek-V3.2's shape, on default_thread_count() threads. Past the top-k
// budget, only the indexer's cost grows with the context.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "backend/latent_ops.h"
#include "base/hash.h"

namespace estafet {
namespace {

constexpr int kValueSize = 512;
constexpr int kIndexHeads = 64;
constexpr int kKept = 2048;
constexpr int kBlockSize = 16;
constexpr int kWrittenAtOnce = 512;
constexpr LatentPart kLatents{0, "latent", kValueSize + 64};
constexpr LatentPart kIndexKeys{0, "index-key", 128};

// A sequence whose last `tokens` tokens are planned, and have their selection.
class Sequence {
 public:
  Sequence(int heads, int tokens, int context) : heads_(heads), table_(context / kBlockSize) {
    std::iota(table_.begin(), table_.end(), 0);
    const std::vector<Part> parts{backend_->latent().cache_part(kLatents), backend_->latent().cache_part(kIndexKeys)};
    backend_->allocate_cache(whole_shares(parts), {kBlockSize, count_of(table_)});
    for (int position = 0; position < context; position += kWrittenAtOnce) {
      plan(position, kWrittenAtOnce);
      for (const LatentPart& part : {kLatents, kIndexKeys}) {
        backend_->latent().write(part, noise(0, kWrittenAtOnce, part.size));
      }
    }
    plan(context - tokens, tokens);
    queries_ = noise(0, tokens, heads * kLatents.size);
    index_queries_ = noise(1, tokens, kIndexHeads * kIndexKeys.size);
    index_weights_ = noise(2, tokens, kIndexHeads);
    selection_ = backend_->buffer(3, tokens, kKept, DType::kInt32);
    output_ = backend_->buffer(4, tokens, heads * kValueSize, DType::kFloat32);
    select();
  }

  void select() { backend_->latent().select(kIndexKeys, Rows::kAll, index_queries_, index_weights_, selection_); }

  void attend(bool sparse) {
    backend_->latent().attend({heads_, kValueSize, 0.1F, {{kLatents, sparse ? selection_ : Tensor{}}}}, Rows::kAll,
                              queries_, output_);
  }

 private:
  void plan(int position, int tokens) {
    batch_ = {.tokens = std::vector<TokenId>(tokens), .entries = {{position, tokens, {&table_, 1}}}};
    backend_->plan(batch_);
  }

  Tensor noise(int slot, int rows, int columns) {
    std::vector<float> values(static_cast<size_t>(rows) * columns);
    for (float& value : values) value = static_cast<float>(mix64(counter_++) >> 40U) * 0x1p-23F - 1;
    const Tensor tensor = backend_->buffer(slot, rows, columns, DType::kFloat32);
    backend_->upload(values.data(), tensor);
    return tensor;
  }

  std::unique_ptr<Backend> backend_ = make_cpu_backend({});
  int heads_;
  PageTable table_;
  Batch batch_;
  uint64_t counter_ = 0;
  Tensor queries_;
  Tensor index_queries_;
  Tensor index_weights_;
  Tensor selection_;
  Tensor output_;
};

enum class Operation : uint8_t { kSparse, kDense, kIndexer };

void latent_step(benchmark::State& state, Operation operation) {
  const auto heads = static_cast<int>(state.range(0));
  const auto tokens = static_cast<int>(state.range(1));
  const auto context = static_cast<int>(state.range(2));
  Sequence sequence(heads, tokens, context);
  for ([[maybe_unused]] auto iteration : state) {
    operation == Operation::kIndexer ? sequence.select() : sequence.attend(operation == Operation::kSparse);
  }
  const double seen = context - (tokens - 1) / 2.0;
  const double rows = operation == Operation::kSparse ? std::min<double>(seen, kKept) : seen;
  const int indexed = context > kKept ? kIndexHeads * kIndexKeys.size : 0;
  const int per_row = operation == Operation::kIndexer ? indexed : heads * (kLatents.size + kValueSize);
  state.counters["FLOP"] = {2 * rows * tokens * per_row, benchmark::Counter::kIsIterationInvariantRate};
}

// Heads, new tokens, and the context that they end at.
void decoding(benchmark::Benchmark* benchmark) {
  benchmark->ArgsProduct({{128}, {1}, {512, 2048, 8192, 32768}});
  benchmark->UseRealTime()->Unit(benchmark::kMicrosecond)->MinTime(0.1);
}

BENCHMARK_CAPTURE(latent_step, sparse_attention, Operation::kSparse)->Apply(decoding);
BENCHMARK_CAPTURE(latent_step, indexer, Operation::kIndexer)->Apply(decoding)->Args({128, 64, 8192});
// DeepSeek-V2-Lite has 16 heads.
BENCHMARK_CAPTURE(latent_step, dense_attention, Operation::kDense)
    ->Apply(decoding)
    ->Args({16, 1, 512})
    ->Args({16, 1, 32768})
    ->Args({16, 512, 512});

}  // namespace
}  // namespace estafet

BENCHMARK_MAIN();
