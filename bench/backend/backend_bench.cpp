// The CPU backend at Qwen3-0.6B's shape, on default_thread_count() threads. "share" is the time that the measured
// ceilings allow, over the time taken.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/roofline.h"
#include "base/hash.h"

namespace estafet {
namespace {

// Enough that weights and cache come from memory, as they do in the whole model.
constexpr int kLayers = 16;
constexpr int kHidden = 1024;
constexpr int kHeads = 16;
constexpr int kKvHeads = 8;
constexpr int kHeadSize = 128;
constexpr int kQuerySize = kHeads * kHeadSize;
constexpr int kKvSize = kKvHeads * kHeadSize;
constexpr int kMlpSize = 3072;
constexpr int kPages = 512;
constexpr int kBlockSize = 16;
constexpr double kLayerWeights = kHidden * (2.0 * kQuerySize + 2 * kKvSize + 3 * kMlpSize);

TensorSource noise(int rows, int columns) {
  return {DType::kBFloat16, rows, columns, [columns](int64_t first, int64_t count, void* destination) {
            // Random signs and mantissas around 2^-6.
            auto* words = static_cast<uint64_t*>(destination);
            for (int64_t i = 0; i < count * columns / 4; ++i) {
              words[i] = (mix64(first * columns + i) & 0x807f807f807f807fU) | 0x3c803c803c803c80U;
            }
          }};
}

enum Operations : uint8_t { kLinear = 1, kAttention = 2, kRest = 4, kLayer = 7 };

class Layers {
 public:
  explicit Layers(const CpuOptions& options) : backend_(make_cpu_backend(options)) {
    std::vector<Part> parts;
    for (int index = 0; index < kLayers; ++index) {
      layers_.push_back(
          {{index, kHeads, kKvHeads, kHeadSize, 1 / std::sqrt(float{kHeadSize})},
           backend_->load_linear(
               {.weights = {noise(kQuerySize + kKvSize, kHidden), noise(kKvSize, kHidden)}, .sensitive = {1}}),
           backend_->load_linear({{noise(kHidden, kQuerySize)}}),
           backend_->load_linear({{noise(kMlpSize, kHidden), noise(kMlpSize, kHidden)}, {}, true}),
           backend_->load_linear({{noise(kHidden, kMlpSize)}})});
      for (const Part& part : backend_->cache_parts(layers_.back().attention)) parts.push_back(part);
    }
    CacheMemory& cache = backend_->allocate_cache(whole_shares(parts), {kBlockSize, kPages});
    cache.zero(std::array{ZeroRun{.bytes = cache.layout().bytes}});
  }

  void plan(int sequences, int tokens, int context) {
    batch_ = {.tokens = std::vector<TokenId>(static_cast<size_t>(sequences) * tokens)};
    const int pages = ceil_div(context, kBlockSize);
    tables_.assign(sequences, PageTable(pages));
    for (int i = 0; i < sequences; ++i) {
      std::iota(tables_[i].begin(), tables_[i].end(), i * pages);
      batch_.entries.push_back({context - tokens, tokens, {&tables_[i], 1}});
    }
    std::iota(batch_.tokens.begin(), batch_.tokens.end(), 0);
    backend_->plan(batch_);
    backend_->embed(*table_, {0, kHidden}, backend_->buffer(0, count_of(batch_.tokens), kHidden, DType::kFloat32));
  }

  void run_next_layer(int operations) {
    const Layer& layer = layers_[next_++ % kLayers];
    const int rows = count_of(batch_.tokens);
    const Tensor residual = backend_->buffer(0, rows, kHidden, DType::kFloat32);
    const Tensor qkv = backend_->buffer(1, rows, kQuerySize + 2 * kKvSize, DType::kFloat32);
    const Tensor attended = backend_->buffer(2, rows, kQuerySize, DType::kFloat32);
    const Tensor gated = backend_->buffer(3, rows, kMlpSize, DType::kFloat32);
    const Tensor queries = qkv.slice_columns(0, kQuerySize);
    const Tensor keys = qkv.slice_columns(kQuerySize, kKvSize);
    if ((operations & kLinear) != 0) backend_->linear(*layer.qkv, residual, qkv, {.input_norm = norm_.get()});
    if ((operations & kRest) != 0) {
      backend_->rotate({kHeadSize, head_norm_.get(), rope_.get()}, queries);
      backend_->rotate({kHeadSize, head_norm_.get(), rope_.get()}, keys);
      backend_->write_cache(layer.attention, keys, qkv.slice_columns(kQuerySize + kKvSize, kKvSize));
    }
    if ((operations & kAttention) != 0) backend_->attend(layer.attention, Rows::kAll, queries, attended);
    if ((operations & kLinear) != 0) {
      backend_->linear(*layer.output, attended, residual, {.accumulate = true});
      backend_->linear(*layer.gate_and_up, residual, gated, {.input_norm = norm_.get()});
      backend_->linear(*layer.down, gated, residual, {.accumulate = true});
    }
  }

 private:
  struct Layer {
    Attention attention;
    std::unique_ptr<Linear> qkv;
    std::unique_ptr<Linear> output;
    std::unique_ptr<Linear> gate_and_up;
    std::unique_ptr<Linear> down;
  };

  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Norm> norm_ = backend_->load_norm(noise(1, kHidden), {1e-6F});
  std::unique_ptr<Norm> head_norm_ = backend_->load_norm(noise(1, kHeadSize), {1e-6F});
  std::unique_ptr<Rope> rope_ = backend_->load_rope(std::vector<float>(kHeadSize / 2, 0.01F), 1);
  std::unique_ptr<Linear> table_ = backend_->load_linear({{noise(kHidden, kHidden)}});
  std::vector<Layer> layers_;
  std::vector<PageTable> tables_;
  Batch batch_;
  size_t next_ = 0;
};

const Roofline& ceilings() {
  static const Roofline roofline = measure_roofline(default_thread_count());
  return roofline;
}

double linear_peak(Quantization quantization) {
  if (quantization == Quantization::kNone) return ceilings().bfloat16_flops;
  return quantization == Quantization::kInt8 ? ceilings().int8_ops : ceilings().int4_ops;
}

void layer_step(benchmark::State& state, int operations, Quantization quantization = Quantization::kNone,
                bool float8_cache = false) {
  static std::map<std::pair<Quantization, bool>, Layers> loaded;
  const CpuOptions options{.quantization = quantization, .float8_cache = float8_cache};
  Layers& layers = loaded.try_emplace({quantization, float8_cache}, options).first->second;
  const auto sequences = static_cast<int>(state.range(0));
  const auto tokens = static_cast<int>(state.range(1));
  const auto context = static_cast<int>(state.range(2));
  layers.plan(sequences, tokens, context);
  for ([[maybe_unused]] auto iteration : state) layers.run_next_layer(operations);

  double arithmetic_seconds = 0;
  double bytes = 0;
  if ((operations & kLinear) != 0) {
    arithmetic_seconds += 2 * kLayerWeights * sequences * tokens / linear_peak(quantization);
    bytes += (kLayerWeights - kKvSize * kHidden) * bytes_per_weight(options, /*sensitive=*/false) +
             kKvSize * kHidden * bytes_per_weight(options, /*sensitive=*/true);
  }
  if ((operations & kAttention) != 0) {
    arithmetic_seconds +=
        4.0 * kQuerySize * sequences * tokens * (context - (tokens - 1) / 2.0) / ceilings().bfloat16_flops;
    bytes += (float8_cache ? 2.0 : 4.0) * kKvSize * sequences * context;
  }
  const double least_seconds = std::max(arithmetic_seconds, bytes / ceilings().read_bytes_per_second);
  state.counters["share"] = {least_seconds, benchmark::Counter::kIsIterationInvariantRate};
}

// Sequences, new tokens of each, and the context that they end at.
void workloads(benchmark::Benchmark* benchmark) {
  benchmark->Args({1, 1, 64})->Args({1, 1, 4096})->Args({16, 1, 320})->Args({1, 512, 512})->Args({1, 512, 2304});
  benchmark->UseRealTime()->Unit(benchmark::kMicrosecond)->MinTime(0.25);
}

BENCHMARK_CAPTURE(layer_step, all, kLayer)->Apply(workloads);
BENCHMARK_CAPTURE(layer_step, linear, kLinear)->Apply(workloads);
BENCHMARK_CAPTURE(layer_step, attention, kAttention)->Apply(workloads);
BENCHMARK_CAPTURE(layer_step, rope_and_cache_write, kRest)->Apply(workloads);
BENCHMARK_CAPTURE(layer_step, int8_all, kLayer, Quantization::kInt8)->Apply(workloads);
BENCHMARK_CAPTURE(layer_step, int8_linear, kLinear, Quantization::kInt8)->Apply(workloads);
BENCHMARK_CAPTURE(layer_step, int4_all, kLayer, Quantization::kInt4)->Apply(workloads);
BENCHMARK_CAPTURE(layer_step, int4_linear, kLinear, Quantization::kInt4)->Apply(workloads);
BENCHMARK_CAPTURE(layer_step, fp8_attention, kAttention, Quantization::kNone, true)->Apply(workloads);

}  // namespace
}  // namespace estafet

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  const estafet::Roofline& roofline = estafet::ceilings();
  benchmark::AddCustomContext("bfloat16 GFLOP/s", std::to_string(roofline.bfloat16_flops / 1e9));
  benchmark::AddCustomContext("int8 GOP/s", std::to_string(roofline.int8_ops / 1e9));
  benchmark::AddCustomContext("int4 GOP/s", std::to_string(roofline.int4_ops / 1e9));
  benchmark::AddCustomContext("read GB/s", std::to_string(roofline.read_bytes_per_second / 1e9));
  benchmark::RunSpecifiedBenchmarks();
}
