// The host's time for a decode step of 256 sequences, at Qwen3-8B's shape, on a backend that does nothing: scheduling,
// the step's deltas, every call of the forward pass and of sampling, and the outputs.

#include <benchmark/benchmark.h>

#include <utility>

#include "backend/backend.h"
#include "base/json.h"
#include "engine/local_engine.h"
#include "model/registry.h"

namespace estafet {
namespace {

constexpr int kSequences = 256;
constexpr int kVocabulary = 151'936;
constexpr int kSteps = 320;
constexpr int kRoomForOutput = 4096;

class IdleCache final : public CacheMemory {
 public:
  explicit IdleCache(CacheLayout layout) : layout_(std::move(layout)) {}

  const CacheLayout& layout() const override { return layout_; }
  void copy_to_host(std::span<const CopyRun>, std::byte*) const override {}
  void copy_from_host(std::span<const CopyRun>, const std::byte*) override {}
  void zero(std::span<const ZeroRun>) override {}
  void discard(int, Range) override {}
  void copy_page(const PageCopy&) override {}
  void stage(std::span<const CopyRun>, std::byte*) override {}

 private:
  CacheLayout layout_;
};

class IdleBackend final : public Backend {
 public:
  const Capabilities& capabilities() const override { return capabilities_; }
  std::string arithmetic() const override { return "idle"; }
  std::unique_ptr<Linear> load_linear(const LinearSource&) override { return std::make_unique<Linear>(); }
  std::unique_ptr<Norm> load_norm(const TensorSource&, const NormForm&) override { return std::make_unique<Norm>(); }
  std::unique_ptr<Values> load_values(const TensorSource&) override { return std::make_unique<Values>(); }
  std::unique_ptr<Rope> load_rope(std::span<const float>, float) override { return std::make_unique<Rope>(); }
  int64_t weight_bytes() const override { return 0; }

  std::vector<Part> cache_parts(const Attention& attention) const override {
    const auto part = [&](const char* name) { return Part{attention.layer, name, attention.kv_heads, 16, true, 4096}; };
    return {part("key"), part("value")};
  }
  CacheMemory& allocate_cache(std::span<const PartShare> parts, const PageGeometry& geometry) override {
    return cache_.emplace(make_layout(parts, geometry));
  }

  void plan(const Batch&) override {}
  Tensor buffer(int, int rows, int columns, DType dtype) override { return {this, dtype, rows, columns, 0}; }
  void download(Tensor, void*) override {}
  void upload(const void*, Tensor) override {}
  void embed(const Linear&, Range, Tensor) override {}
  void linear(const Linear&, Tensor, Tensor, const LinearOptions&) override {}
  void normalize(const Norm&, Tensor, Tensor, bool) override {}
  void scale(Tensor, float, Tensor, bool) override {}
  void multiply_by_sigmoid(Tensor, Tensor) override {}
  void rotate(const Rotation&, Tensor) override {}
  void write_cache(const Attention&, Tensor, Tensor) override {}
  void attend(const Attention&, Rows, Tensor, Tensor) override {}
  void gather_outputs(Tensor, Tensor) override {}
  void sample(Tensor logits, std::span<const SampleRow>) override { rows_ += logits.rows; }

  void flush() override {}
  std::shared_ptr<Event> record() override { fail(ErrorKind::kInternal, "a decode step has asked for an event"); }
  std::unique_ptr<StepCompletion> finish_step() override { return std::make_unique<Done>(std::exchange(rows_, 0)); }

 private:
  struct Done final : StepCompletion {
    explicit Done(int count) : rows(count) {}
    std::vector<Sample> wait() override { return std::vector<Sample>(rows); }
    int rows;
  };

  Capabilities capabilities_{.device = "idle", .logit_rows = kSequences, .asynchronous = true};
  std::optional<IdleCache> cache_;
  int rows_ = 0;
};

ModelConfig qwen3_8b() {
  Json config{{"model_type", "qwen3"},     {"vocab_size", kVocabulary},  {"hidden_size", 4096},
              {"head_dim", 128},           {"intermediate_size", 12288}, {"num_hidden_layers", 36},
              {"num_attention_heads", 32}, {"num_key_value_heads", 8}};
  return {.settings = Settings(std::move(config), "config.json")};
}

void decode_step(benchmark::State& state) {
  const auto context = static_cast<int>(state.range(0));
  IdleBackend backend;
  const LoadedModel loaded = load_model(qwen3_8b(), *make_dummy_weights(), backend);
  EngineObserver observer;
  const EngineOptions options{.geometry = {.pages = kSequences * ceil_div(context + kRoomForOutput, 16)},
                              .max_batched_tokens = 1 << 20,
                              .max_sequences = kSequences,
                              .overlap = true};
  LocalEngine engine(*loaded.model, options, observer, nullptr, &Clock::now);

  int started = 0;
  int64_t tokens = 0;
  for (uint64_t sequence = 0; sequence < kSequences; ++sequence) {
    // Lengths differ a little, so that sequences take their pages in different steps.
    Request request{.prompt = std::vector<TokenId>(context - sequence % 16), .max_tokens = kRoomForOutput};
    request.prompt.front() = static_cast<TokenId>(sequence);
    engine.submit(std::move(request), [&, first = true](const Output&) mutable {
      started += std::exchange(first, false) ? 1 : 0;
      ++tokens;
    });
  }
  while (started < kSequences) ESTAFET_CHECK(engine.driver().advance());

  for ([[maybe_unused]] auto iteration : state) {
    tokens = 0;
    while (tokens == 0) ESTAFET_CHECK(engine.driver().advance());
    ESTAFET_CHECK(tokens == kSequences);
  }
}

BENCHMARK(decode_step)
    ->ArgName("context")
    ->Arg(128)
    ->Arg(1024)
    ->Arg(8192)
    ->Arg(32768)
    ->Iterations(kSteps)
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace estafet

BENCHMARK_MAIN();
