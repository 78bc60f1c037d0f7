// The host's time for a decode step at Qwen3-8B's shape, with the CUDA backend on a GPU that does nothing: scheduling,
// the forward pass's calls, uploads, the graph's lookup, sampling's preparation and the outputs. It leaves out the time
// inside NVIDIA's runtime, and counts the calls to that.

#include <benchmark/benchmark.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/json.h"
#include "cuda/gpu_backend.h"
#include "engine/local_engine.h"
#include "model/registry.h"

namespace estafet {
namespace {

constexpr int kVocabulary = 151'936;
constexpr int kSteps = 320;
constexpr int kRoomForOutput = 4096;

// Device addresses lie past any that the host has.
constexpr uintptr_t kFirstDeviceAddress = uintptr_t{1} << 60U;

struct Traffic {
  double launches = 0;
  double graphs = 0;
  double launches_in_graphs = 0;
  double copies = 0;
  double bytes_up = 0;
  double bytes_down = 0;
};

Traffic traffic;

struct IdleMarker final : cuda::Marker {
  bool reached() override { return true; }
  void wait() override {}
};

struct IdleGraph final : cuda::Graph {
  explicit IdleGraph(int count) : launches(count) {}
  int launches;
};

struct IdleStream final : cuda::Stream {
  void launch(const cuda::Launch& /*launch*/) override { ++traffic.launches; }
  std::unique_ptr<cuda::Graph> capture(std::span<const cuda::Launch> launches) override {
    return std::make_unique<IdleGraph>(count_of(launches));
  }
  void replay(const cuda::Graph& graph) override {
    ++traffic.graphs;
    traffic.launches_in_graphs += static_cast<const IdleGraph&>(graph).launches;
  }
  // Every sample is token 0.
  void copy(void* destination, const void* /*source*/, size_t bytes) override {
    const bool to_host = reinterpret_cast<uintptr_t>(destination) < kFirstDeviceAddress;
    if (to_host) std::memset(destination, 0, bytes);
    ++traffic.copies;
    (to_host ? traffic.bytes_down : traffic.bytes_up) += static_cast<double>(bytes);
  }
  std::shared_ptr<cuda::Marker> mark() override { return std::make_shared<IdleMarker>(); }
  void* handle() override { return this; }
};

struct IdleDevice final : cuda::Device {
  const cuda::DeviceInfo& info() const override { return h100; }
  cuda::MemoryInfo memory() override { return {int64_t{1} << 50U, int64_t{1} << 50U}; }
  void* allocate(cuda::MemoryKind kind, size_t bytes) override {
    if (kind == cuda::MemoryKind::kPinned) return std::malloc(bytes);
    return std::bit_cast<void*>(std::exchange(next, next + round_up<size_t>(bytes, 256)));
  }
  void release(cuda::MemoryKind kind, void* address) noexcept override {
    if (kind == cuda::MemoryKind::kPinned) std::free(address);
  }
  std::unique_ptr<cuda::Stream> make_stream() override { return std::make_unique<IdleStream>(); }
  void* nccl_function(const char* /*name*/) override { fail(ErrorKind::kUnavailable, "this device has no NCCL"); }

  cuda::DeviceInfo h100{.name = "idle", .architecture = 90, .multiprocessors = 132, .has_library_product = true};
  uintptr_t next = kFirstDeviceAddress;
};

struct IdlePlatform final : cuda::Platform {
  int device_count() override { return 1; }
  cuda::DeviceInfo describe(int /*index*/) override { return IdleDevice().info(); }
  std::unique_ptr<cuda::Device> open(int /*index*/) override { return std::make_unique<IdleDevice>(); }
};

ModelConfig qwen3_8b() {
  Json config{{"model_type", "qwen3"},     {"vocab_size", kVocabulary},  {"hidden_size", 4096},
              {"head_dim", 128},           {"intermediate_size", 12288}, {"num_hidden_layers", 36},
              {"num_attention_heads", 32}, {"num_key_value_heads", 8}};
  return {.settings = Settings(std::move(config), "config.json")};
}

void decode_step(benchmark::State& state) {
  const auto sequences = static_cast<int>(state.range(0));
  const auto context = static_cast<int>(state.range(1));
  static IdlePlatform platform;
  cuda::linked_platform = &platform;
  cuda::GpuBackend backend({});
  const LoadedModel loaded = load_model(qwen3_8b(), *make_dummy_weights(), backend);
  EngineObserver observer;
  const EngineOptions options{.geometry = {.pages = sequences * ceil_div(context + kRoomForOutput, 16)},
                              .max_batched_tokens = 1 << 20,
                              .max_sequences = sequences,
                              .overlap = true};
  LocalEngine engine(*loaded.model, options, observer, nullptr, &Clock::now);

  int started = 0;
  int64_t tokens = 0;
  for (int sequence = 0; sequence < sequences; ++sequence) {
    // Lengths differ a little, so that sequences take their pages in different steps.
    Request request{.prompt = std::vector<TokenId>(context - sequence % 16), .max_tokens = kRoomForOutput};
    request.sampling = {.temperature = 0.7F, .top_k = 20, .top_p = 0.8F, .repetition_penalty = 1.05F};
    request.prompt.front() = sequence;
    engine.submit(std::move(request), [&, first = true](const Output&) mutable {
      started += std::exchange(first, false) ? 1 : 0;
      ++tokens;
    });
  }
  while (started < sequences) ESTAFET_CHECK(engine.driver().advance());

  const auto step = [&] {
    tokens = 0;
    while (tokens == 0) ESTAFET_CHECK(engine.driver().advance());
    ESTAFET_CHECK(tokens == sequences);
  };
  for (int warm_up = 0; warm_up < 4; ++warm_up) step();
  traffic = {};
  for ([[maybe_unused]] auto iteration : state) step();
  state.counters = {{"launches", traffic.launches / kSteps},           {"graphs", traffic.graphs / kSteps},
                    {"in_graph", traffic.launches_in_graphs / kSteps}, {"copies", traffic.copies / kSteps},
                    {"bytes_up", traffic.bytes_up / kSteps},           {"bytes_down", traffic.bytes_down / kSteps}};
}

BENCHMARK(decode_step)
    ->ArgNames({"sequences", "context"})
    ->Args({1, 1024})
    ->Args({256, 128})
    ->Args({256, 4096})
    ->Args({256, 32768})
    ->Iterations(kSteps)
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace estafet

BENCHMARK_MAIN();
