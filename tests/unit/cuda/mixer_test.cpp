#include <cmath>
#include <numeric>
#include <random>

#include "cuda/check/mixer_trial.h"
#include "cuda/fixture.h"

namespace estafet::cuda {
namespace {

std::vector<int> uneven_steps(int tokens, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<int> steps;
  for (; tokens > 0; tokens -= steps.back()) {
    steps.push_back(std::min(tokens, std::array{1, 1, 2, 5, 17, 40, tokens / 2 + 1}.at(random() % 7)));
  }
  return steps;
}

std::unique_ptr<Backend> cpu_with_cache(bool float8) {
  return make_cpu_backend({.threads = 1, .float8_cache = float8});
}

// Its pages start as NaN, which a kernel that read a stale cell would pass on.
MixerTrial on_stale_pages(MixerTrial trial) {
  const std::vector<std::byte> stale(trial.cache().layout().bytes, std::byte{0xff});
  const CopyRun all{.bytes = std::ssize(stale)};
  trial.cache().copy_from_host({&all, 1}, stale.data());
  return trial;
}

// Once alone and whole, and then as two sequences in uneven steps that resume from snapshots, in another layout.
void expect_agreement(const std::vector<TrialLayerPlan>& layers, int tokens, double tolerance, bool float8 = false) {
  const auto cpu = cpu_with_cache(float8);
  const auto expected = MixerTrial(*cpu, layers, tokens).run({{tokens}});
  GpuBackend alone({.float8_cache = float8});
  const auto whole = on_stale_pages({alone, layers, tokens}).run({{tokens}});
  GpuBackend crowded({.float8_cache = float8});
  const MixerTrial trial = on_stale_pages({crowded, layers, tokens, 2, {.block_size = 48, .order = AxisOrder::kLBNHC}});
  const auto stepped = trial.run({uneven_steps(tokens, 1), uneven_steps(tokens, 2)}, /*overshoot=*/2);
  for (int layer = 0; layer < count_of(layers); ++layer) {
    SCOPED_TRACE(fmt::format("layer {}: {}", layer, trial.name_of(layer)));
    EXPECT_LT(relative_error(whole[layer], expected[layer]), tolerance);
    EXPECT_TRUE(same_bits(std::span(stepped[layer]).first(whole[layer].size()), whole[layer]));
    EXPECT_TRUE(same_bits(std::span(stepped[layer]).last(whole[layer].size()), whole[layer]));
  }
}

constexpr double kFloatRounding = 1e-5;

std::vector<TrialLayerPlan> recurrent_layers() {
  return {convolution_layer({.name = "a", .heads = 3, .head_size = 50, .taps = 4, .silu = true}, GateKind::kSigmoid),
          convolution_layer({.name = "b", .heads = 1, .head_size = 7, .taps = 5, .dilation = 3}, GateKind::kPlain),
          convolution_layer({.name = "c", .heads = 2, .head_size = 3, .taps = 2}, GateKind::kSilu),
          recurrence_layer({0, 4, 2, 18, 41}, RecurrenceKind::kDeltaNet),
          recurrence_layer({0, 2, 2, 128, 32}, RecurrenceKind::kKda),
          recurrence_layer({0, 1, 1, 40, 8}, RecurrenceKind::kKda, {.lowest_log = -2}),
          recurrence_layer({0, 2, 1, 256, 33}, RecurrenceKind::kMamba2, {.least_step = 0.4F, .most_step = 1})};
}

TEST(GpuRecurrences, AgreeWithTheCpuAndWithThemselvesInAnySteps) {
  expect_agreement(recurrent_layers(), 70, kFloatRounding);
}

TEST(GpuStrands, AgreeWithTheCpuAndWithThemselvesInAnySteps) {
  expect_agreement({strand_layer(4, 150, true), strand_layer(16, 3, true), strand_layer(2, 9, false), ngram_layer()},
                   20, kFloatRounding);
}

class GpuRowCaches : public testing::TestWithParam<bool> {};

INSTANTIATE_TEST_SUITE_P(Caches, GpuRowCaches, testing::Bool(),
                         [](auto each) { return each.param ? "Float8" : "Bfloat16"; });

TEST_P(GpuRowCaches, LatentsOverSeveralSpansAgreeWithTheCpuAndWithThemselves) {
  expect_agreement({latent_layer({.heads = 2, .size = 41, .value_size = 23}),
                    latent_layer({.heads = 1, .size = 16, .value_size = 16, .window = 270, .pooled_tokens = 16})},
                   2 * kSpanKeys + 50, kRounding, GetParam());
}

TEST_P(GpuRowCaches, WideLatentsAgreeWithTheCpuAndWithThemselves) {
  expect_agreement({latent_layer({.heads = 3, .size = 576, .value_size = 512}),
                    latent_layer({1, 512, 512, /*window=*/9, /*pooled_tokens=*/4, /*overlapping=*/true}),
                    head_product_layer(3, 40, 24, 10), head_product_layer(2, 17, 9, 0)},
                   40, kRounding, GetParam());
}

TEST_P(GpuRowCaches, SelectedLatentsAgreeWithTheCpuAndWithThemselves) {
  expect_agreement({latent_layer({.heads = 35, .size = 16, .value_size = 16, .indexer = {11, 24, 33}}),
                    latent_layer({.heads = 2, .size = 24, .value_size = 16, .indexer = {1, 200, 5, 4}}),
                    latent_layer({2, 72, 72, /*window=*/8, /*pooled_tokens=*/4, /*overlapping=*/true, {2, 8, 3, 4}})},
                   60, kRounding, GetParam());
}

TEST_P(GpuRowCaches, SparseAttentionAgreesWithTheCpuAndWithItself) {
  expect_agreement({sparse_layer({.heads = 4, .kv_heads = 2, .head_size = 24, .index = {10, 6, 7, 2}}),
                    sparse_layer({.heads = 1, .kv_heads = 1, .head_size = 256, .index = {128, 32, 2, 0}}),
                    sparse_layer({.heads = 36, .kv_heads = 2, .head_size = 16}, {2, 16, 12, 4})},
                   75, kRounding, GetParam());
}

std::vector<std::byte> cached_bytes(const MixerTrial& trial) {
  std::vector<std::byte> bytes(trial.cache().layout().bytes);
  const CopyRun all{.bytes = std::ssize(bytes)};
  trial.cache().copy_to_host({&all, 1}, bytes.data());
  return bytes;
}

// What a cache holds after these layers, in pages that were zero.
std::vector<std::byte> cache_after(Backend& backend, const std::vector<TrialLayerPlan>& layers) {
  const MixerTrial trial(backend, layers, 23);
  const ZeroRun all{.bytes = trial.cache().layout().bytes};
  trial.cache().zero({&all, 1});
  trial.run({{18, 5}}, /*overshoot=*/3);
  return cached_bytes(trial);
}

TEST_P(GpuRowCaches, AreTheCpusBytes) {
  const std::vector layers{latent_layer({.heads = 1, .size = 150, .value_size = 8, .indexer = {1, 20, 30, 4}}),
                           sparse_layer({.heads = 1, .kv_heads = 1, .head_size = 16, .index = {20, 8, 4, 1}})};
  GpuBackend gpu({.float8_cache = GetParam()});
  EXPECT_EQ(cache_after(gpu, layers), cache_after(*cpu_with_cache(GetParam()), layers));
}

TEST(GpuStates, AreInTheCpusEncoding) {
  std::vector layers = recurrent_layers();
  layers.push_back(latent_layer({1, 72, 8, /*window=*/2, /*pooled_tokens=*/4, /*overlapping=*/true}));
  layers.push_back(latent_layer({1, 16, 8, /*window=*/2, /*pooled_tokens=*/8}));
  GpuBackend gpu({});
  const auto cpu = reference_backend();
  const std::array caches{cache_after(gpu, layers), cache_after(*cpu, layers)};
  std::vector<Part> parts;
  for (int layer = 0; layer < count_of(layers); ++layer) {
    for (Part& part : layers[layer](*cpu, layer).parts) parts.push_back(std::move(part));
  }
  for (const Placement& placement : make_layout(parts, {.pages = 2}).placements) {
    if (placement.part.retention != Retention::kState) continue;
    for (const PageId page : {0, 1}) {
      const auto last_head = [&](const std::vector<std::byte>& cache) {
        const std::byte* cell = &cache[placement.cell_offset({&page, 1}, 0, placement.part.heads - 1)];
        return std::span(reinterpret_cast<const float*>(cell), placement.part.cell_bytes / sizeof(float));
      };
      const auto [own, expected] = std::pair(last_head(caches[0]), last_head(caches[1]));
      EXPECT_THAT(own, testing::Pointwise(testing::FloatNear(1e-4F), expected)) << placement.part.encoding;
    }
  }
}

// One sequence far into its context, with rows that are written without attending to them.
class LongContext {
 public:
  static constexpr int kTokens = 2 * RowSpans::kPerDoubling * kSpanKeys + 3 * kSpanKeys + 7;
  static constexpr LatentPart kPart{.name = "latent", .size = 16};

  explicit LongContext(Backend& backend) : backend_(backend) {
    std::iota(tables_.front().begin(), tables_.front().end(), 0);
    backend.allocate_cache(whole_shares(std::array{backend.latent().cache_part(kPart)}),
                           {.pages = ceil_div(kTokens, 16)});
    const Batch batch{.tokens = std::vector<TokenId>(kTokens), .entries = {{.count = kTokens, .tables = tables_}}};
    backend.plan(batch);
    backend.latent().write(kPart, filled(backend, 0, kTokens, eighths(kTokens * kPart.size)));
    backend.finish_step()->wait();
  }

  // For the last token of each of `copies` entries, as output rows. It returns the first one's selection or result.
  std::vector<float> run(int copies, int kept, bool attends, int first_seen = 0) {
    Batch batch{.tokens = std::vector<TokenId>(size_t{3} * copies)};
    for (int copy = 0; copy < copies; ++copy) {
      batch.entries.push_back({.position = kTokens - 3, .count = 3, .tables = tables_, .first_seen = first_seen});
      batch.output_rows.push_back(3 * copy + 2);
    }
    backend_.plan(batch);
    const Tensor queries = filled(backend_, 0, copies, eighths(copies * 2 * kPart.size));
    const Tensor selection = backend_.buffer(1, copies, kept, DType::kInt32);
    const Tensor output = backend_.buffer(2, copies, queries.columns, DType::kFloat32);
    if (kept > 0) backend_.latent().select(kPart, Rows::kOutputs, queries, {}, selection);
    if (attends) backend_.latent().attend({2, kPart.size, 2, {{kPart, selection}}}, Rows::kOutputs, queries, output);
    std::vector<float> results = values_of(backend_, (attends ? output : selection).slice_rows(0, 1));
    backend_.finish_step()->wait();
    return results;
  }

 private:
  static std::vector<float> eighths(int count) {
    std::vector<float> values = random_values(count, 1, 8);
    for (float& value : values) value = std::round(value) / 8;
    return values;
  }

  Backend& backend_;
  PageTables tables_{PageTable(ceil_div(kTokens, 16))};
};

TEST(GpuLongContext, AgreesWithTheCpuWhetherOrNotItsSpansAreSpread) {
  GpuBackend gpu({});
  const auto cpu = reference_backend();
  LongContext on_gpu(gpu);
  LongContext on_cpu(*cpu);
  const int crowd = 2 * gpu.device().multiprocessors + 1;
  for (const int kept : {0, 700}) {
    const std::vector<float> alone = on_gpu.run(1, kept, /*attends=*/true);
    EXPECT_LT(relative_error(alone, on_cpu.run(1, kept, /*attends=*/true)), kRounding);
    EXPECT_TRUE(same_bits(on_gpu.run(crowd, kept, /*attends=*/true), alone));
  }
}

TEST(GpuLongContext, SelectsTheCpusRowsFromThoseThatADrafterSees) {
  GpuBackend gpu({});
  const auto cpu = reference_backend();
  LongContext on_gpu(gpu);
  LongContext on_cpu(*cpu);
  for (const int first_seen : {0, LongContext::kTokens - 300}) {
    for (const int kept : {1, 299, 300, 2048}) {
      EXPECT_TRUE(same_bits(on_gpu.run(1, kept, false, first_seen), on_cpu.run(1, kept, false, first_seen))) << kept;
    }
    EXPECT_LT(relative_error(on_gpu.run(1, 0, true, first_seen), on_cpu.run(1, 0, true, first_seen)), kRounding);
  }
}

TEST(GpuRowSpans, FollowOneAnotherInWholeRuns) {
  for (int span = 0; span < 200; ++span) {
    EXPECT_EQ(RowSpans::first_place(span) % kSpanKeys, 0);
    EXPECT_EQ(RowSpans::span_of(RowSpans::first_place(span)), span);
    EXPECT_EQ(RowSpans::span_of(RowSpans::first_place(span + 1) - 1), span);
  }
}

}  // namespace
}  // namespace estafet::cuda
