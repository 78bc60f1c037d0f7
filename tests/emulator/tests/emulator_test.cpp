// What only the emulator can show: that order changes no bit, that mistakes are caught, and what a step launches.
#include <fstream>
#include <numeric>

#include "base/error.h"
#include "cuda/check/mixer_trial.h"
#include "cuda/check/start_up_check.h"
#include "cuda/check/weight_trials.h"
#include "cuda/fixture.h"
#include "emulator/settings.h"

namespace estafet::cuda {
namespace {

using emulator::counts;
using emulator::Order;
using emulator::Planted;
using emulator::settings;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Emulated : public testing::Test {
 protected:
  void TearDown() override { settings() = saved_; }

  static CudaOptions checked() { return check_kernels({}, *reference_backend()); }

 private:
  emulator::Settings saved_ = settings();
};

std::vector<float> everything() {
  GpuBackend gpu({});
  std::vector<float> results = run_row_trial(gpu);
  const auto add = [&](const std::vector<float>& more) { results.insert(results.end(), more.begin(), more.end()); };
  for (int kernel = -1; kernel < count_of(kProductTiles); ++kernel) {
    gpu.products().force(KernelId::kProduct + kernel);
    add(ProductTrial{.inputs = 1300, .outputs = 40, .gated = true, .normed = true}.run(gpu, kernel < 0 ? 2 : 37));
    const QuantizedForm two_levels{CodeKind::kOffset, 4, 16, FactorType::kInt8, 256, FactorType::kFloat16};
    add(run_projection(gpu, {.weights = {random_codes(two_levels, 20, kernel > 0 ? 768 : 2304, 1)}}, 2));
  }
  gpu.products().force(std::nullopt);
  const Routing routing{.chosen = 3, .groups = 3, .kept_groups = 2};
  add(MixtureTrial(gpu, {.experts = 9, .width = 16, .size = 8, .routing = routing}).run(135));
  for (const Sample& sample : run_sampling_trial(gpu, 5000)) {
    add({static_cast<float>(sample.token), sample.score ? sample.score->chosen.logprob : 0});
  }
  const std::vector<Attention> layers{{.heads = 4, .kv_heads = 2, .head_size = 32},
                                      {.heads = 1, .kv_heads = 1, .head_size = 256, .window = 70}};
  for (const auto& layer : AttentionTrial(gpu, layers, 300).run(std::array{290, 9, 1})) add(layer);
  return results;
}

TEST_F(Emulated, TheOrderOfThreadsAndBlocksChangesNoBit) {
  const std::vector<float> forward = everything();
  EXPECT_EQ(relative_error(forward, forward), 0) << "a result is NaN";
  for (const Order order : {Order::kBackward, Order::kShuffled}) {
    settings().order = order;
    settings().multiprocessors += 3;
    EXPECT_TRUE(same_bits(everything(), forward));
  }
}

TEST_F(Emulated, AMixtureReplaysOneGraphWhicheverExpertsItChooses) {
  const MixtureTrial::Shape shape{.experts = 9, .width = 32, .size = 8, .routing = {.chosen = 2}};
  GpuBackend eager({.graphs = false});
  const std::vector<float> expected = MixtureTrial(eager, shape).run(15);
  // A single token needs no grouping and no rounded copy of its input.
  for (const auto& [tokens, launches] : {std::pair(1, 4), {3, 6}}) {
    GpuBackend gpu({});
    const MixtureTrial trial(gpu, shape);
    const emulator::Counts before = counts();
    for (int first = 0; first < 5 * tokens; first += tokens) {
      EXPECT_TRUE(same_bits(trial.run(tokens, first), std::span(expected).subspan(32 * first, 32 * tokens)));
    }
    EXPECT_EQ(counts().replays - before.replays, 4);
    EXPECT_EQ(counts().replayed_launches - before.replayed_launches, 4 * launches);
  }
}

TEST_F(Emulated, TheOrderOfThreadsAndBlocksChangesNoBitOfAMixer) {
  for (const bool float8 : {false, true}) {
    const auto run = [&](Order order, int multiprocessors) {
      settings().order = order;
      settings().multiprocessors = multiprocessors;
      GpuBackend gpu({.float8_cache = float8});
      return MixerTrial(gpu, small_mixer_layers(), 45, 2).run({{41, 3}, {1, 9}}, /*overshoot=*/1);
    };
    const auto forward = run(Order::kForward, 4);
    EXPECT_TRUE(std::ranges::equal(float8 ? run(Order::kBackward, 1) : run(Order::kShuffled, 9), forward, same_bits));
  }
}

// The context passes the edge of a page, and the state moves from page to page.
TEST_F(Emulated, MixersReplayFromAGraphAsTheContextGrows) {
  std::vector<int> steps(9, 1);
  steps.front() = 44;
  const auto run = [&](bool graphs) {
    GpuBackend gpu({.graphs = graphs});
    return MixerTrial(gpu, small_mixer_layers(), 53).run({steps}, /*overshoot=*/1);
  };
  const auto eager = run(false);
  const int64_t before = counts().replays;
  EXPECT_TRUE(std::ranges::equal(run(true), eager, same_bits));
  EXPECT_EQ(counts().replays, before + 7);
}

TEST_F(Emulated, AMissingBarrierOrWaitFailsTheStartUpCheck) {
  for (const Planted planted : {Planted::kMissingBarrier, Planted::kMissingWait}) {
    settings().planted = planted;
    EXPECT_THAT(checked, ThrowsMessage<Error>(HasSubstr("the start-up check failed on emulated GPU 0")));
  }
}

TEST_F(Emulated, AMissingBarrierOrWaitShowsInAttention) {
  const auto run = [] {
    GpuBackend gpu({});
    return AttentionTrial(gpu, {{.heads = 1, .kv_heads = 1, .head_size = 64}}, 200).run(std::array{200}).front();
  };
  const std::vector<float> sound = run();
  for (const Planted planted : {Planted::kMissingBarrier, Planted::kMissingWait}) {
    settings().planted = planted;
    EXPECT_FALSE(same_bits(run(), sound));
  }
}

TEST_F(Emulated, TheLibraryIsUsedOnlyIfItsBitsAreOurs) {
  settings().architecture = 90;
  const int64_t before = counts().library_products;
  EXPECT_TRUE(checked().library_products);
  EXPECT_EQ(counts().library_products, before + 4);
  settings().planted = Planted::kLibraryRounding;
  EXPECT_FALSE(checked().library_products);
}

TEST_F(Emulated, AStalePointerInAGraphFaults) {
  const std::shared_ptr<Device> device = open_gpu(0);
  const std::unique_ptr<Stream> stream = device->make_stream();
  Allocation memory(device, MemoryKind::kDevice, 64);
  const Matrix row{memory.as<std::byte>(), 16};
  const Launch launch =
      make_launch(KernelId::kMapRows, 1, 0, MapRowsArguments{.input = row, .output = row, .group_columns = 16});
  const std::unique_ptr<Graph> graph = stream->capture({&launch, 1});
  stream->replay(*graph);
  stream->mark()->wait();
  memory = Allocation(device, MemoryKind::kDevice, 128);
  stream->replay(*graph);
  EXPECT_THAT([&] { stream->mark()->wait(); }, ThrowsMessage<Error>(HasSubstr("outside the device's allocations")));
  EXPECT_THROW(stream->launch(launch), Error);
}

TEST_F(Emulated, TheHostCannotTouchDeviceMemory) {
  const Allocation memory(open_gpu(0), MemoryKind::kDevice, 64);
  EXPECT_DEATH(*static_cast<volatile std::byte*>(memory.data()) = std::byte{1}, "");
}

TEST_F(Emulated, GraphsOutliveBuffersThatMove) {
  const std::array steps{1, 1, 1, 200, 1, 1, 1, 400, 1, 1, 1};
  const auto run = [&](bool graphs) {
    GpuBackend gpu({.graphs = graphs});
    return AttentionTrial(gpu, {{.heads = 1, .kv_heads = 1, .head_size = 16}}, 609).run(steps).front();
  };
  const int64_t before = counts().replays;
  const std::vector<float> eager = run(false);
  EXPECT_EQ(counts().replays, before);
  EXPECT_TRUE(same_bits(run(true), eager));
  EXPECT_EQ(counts().replays, before + 6);
}

TEST_F(Emulated, ADecodeStepUploadsNoMoreAtALongerContext) {
  const auto uploaded_at = [](int position) {
    GpuBackend gpu({});
    gpu.allocate_cache(whole_shares(gpu.cache_parts({.heads = 1, .kv_heads = 1, .head_size = 16})), {.pages = 1});
    const PageTables tables{PageTable(position / 16 + 1, 0)};
    const std::vector<TokenId> history(position + 1, 3);
    const SamplingParams params{.repetition_penalty = 2};
    int64_t before = 0;
    for (const int step : {0, 1}) {
      const Tensor logits = filled(gpu, 0, 1, random_values(8, 1));
      before = counts().uploaded_bytes;
      const Batch batch{
          .tokens = {3},
          .entries = {
              {.position = position + step, .count = 1, .tables = tables, .sequence = 1, .kept_pages = position / 16}}};
      gpu.plan(batch);
      const SampleRow row{.params = &params, .sequence = 1, .settled = std::span(history).first(position + step)};
      gpu.sample(logits, {&row, 1});
      gpu.finish_step()->wait();
    }
    return counts().uploaded_bytes - before;
  };
  EXPECT_EQ(uploaded_at(1 << 16), uploaded_at(16));
}

}  // namespace
}  // namespace estafet::cuda
