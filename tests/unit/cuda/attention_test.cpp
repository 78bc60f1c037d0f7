#include <numeric>
#include <random>

#include "cuda/fixture.h"

namespace estafet::cuda {
namespace {

constexpr int kSequenceTokens = 2 * kSpanKeys + 37;

std::vector<Attention> varied_layers() {
  return {{.heads = 6, .kv_heads = 2, .head_size = 16},
          {.heads = 1, .kv_heads = 1, .head_size = 42, .window = 300},
          {.heads = 2, .kv_heads = 1, .head_size = 96, .window = 7},
          {.heads = 1, .kv_heads = 1, .head_size = 200, .window = 1},
          {.heads = 1, .kv_heads = 1, .head_size = 256, .window = 40},
          {.heads = 2, .kv_heads = 1, .head_size = 16, .window = 300, .chunked = true, .softcap = 1.5F},
          {.heads = 1, .kv_heads = 1, .head_size = 400, .window = 24, .chunked = true}};
}

std::vector<int> random_steps(int tokens, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<int> steps;
  for (; tokens > 0; tokens -= steps.back()) {
    steps.push_back(std::min(tokens, std::array{1, 1, 3, 10, 21, 70, 150}.at(random() % 7)));
  }
  return steps;
}

std::vector<std::byte> bytes_of(CacheMemory& cache) {
  std::vector<std::byte> bytes(cache.layout().bytes);
  const CopyRun all{.bytes = cache.layout().bytes};
  cache.copy_to_host({&all, 1}, bytes.data());
  return bytes;
}

TEST(GpuAttention, AgreesWithTheCpuAndWithItselfInAnySteps) {
  const std::array whole{kSequenceTokens};
  const auto expected =
      AttentionTrial(*reference_backend(DType::kFloat32), varied_layers(), kSequenceTokens).run(whole);
  GpuBackend first({});
  const auto at_once = AttentionTrial(first, varied_layers(), kSequenceTokens).run(whole);
  for (size_t layer = 0; layer < expected.size(); ++layer) {
    EXPECT_LT(relative_error(at_once[layer], expected[layer]), kRounding) << layer;
  }
  for (const int block_size : {16, 48}) {
    GpuBackend gpu({});
    const auto stepped = AttentionTrial(gpu, varied_layers(), kSequenceTokens, block_size)
                             .run(random_steps(kSequenceTokens, block_size));
    for (size_t layer = 0; layer < expected.size(); ++layer) {
      EXPECT_TRUE(same_bits(stepped[layer], at_once[layer])) << layer << " in blocks of " << block_size;
    }
  }
}

TEST(GpuAttention, ReadsAnEightBitCacheAsTheCpuDoesInAnySteps) {
  constexpr int kTokens = kSpanKeys + 37;
  const std::array whole{kTokens};
  const auto cpu = make_cpu_backend({.threads = 1, .float8_cache = true});
  const auto expected = AttentionTrial(*cpu, varied_layers(), kTokens).run(whole);
  GpuBackend gpu({.float8_cache = true});
  const AttentionTrial trial(gpu, varied_layers(), kTokens);
  const auto at_once = trial.run(whole);
  const auto stepped = trial.run(random_steps(kTokens, 1));
  for (size_t layer = 0; layer < expected.size(); ++layer) {
    EXPECT_LT(relative_error(at_once[layer], expected[layer]), kRounding) << layer;
    EXPECT_TRUE(same_bits(stepped[layer], at_once[layer])) << layer;
  }
}

// Three sequences in one step, with no norm or rope, so that both devices cache the very same values.
class MixedStep {
 public:
  MixedStep(Backend& backend, AxisOrder order) : backend_(backend) {
    cache = &backend.allocate_cache(whole_shares(backend.cache_parts(kLayer)), {.pages = 6, .order = order});
    const ZeroRun all{.bytes = cache->layout().bytes};
    cache->zero({&all, 1});
  }

  std::vector<float> run(Rows rows) {
    const Batch batch{.tokens = std::vector<TokenId>(kRows),
                      .entries = {{.count = 1, .tables = tables_[0]},
                                  {.count = 37, .tables = tables_[1]},
                                  {.count = 17, .tables = tables_[2]}},
                      .output_rows = {0, 20, 21, 37, 54}};
    const Tensor all = filled(backend_, 0, kRows, random_values(kRows * 8 * 24, 1));
    backend_.plan(batch);
    backend_.write_cache(kLayer, all.slice_columns(96, 48), all.slice_columns(144, 48));
    Tensor queries = all.slice_columns(0, 96);
    if (rows == Rows::kOutputs) {
      queries = backend_.buffer(1, 5, 96, DType::kFloat32);
      backend_.gather_outputs(all.slice_columns(0, 96), queries);
    }
    const Tensor output = backend_.buffer(2, queries.rows, 96, DType::kFloat32);
    backend_.attend(kLayer, rows, queries, output);
    std::vector<float> results = values_of(backend_, output);
    backend_.finish_step()->wait();
    return results;
  }

  CacheMemory* cache;

 private:
  static constexpr int kRows = 55;
  static constexpr Attention kLayer{.heads = 4, .kv_heads = 2, .head_size = 24, .scale = 0.7F};

  Backend& backend_;
  std::array<PageTables, 3> tables_{{{{3}}, {{5, 0, 2}}, {{1, 4}}}};
};

TEST(GpuAttention, CachesTheCpusBytesInEveryLayout) {
  for (const AxisOrder order : {AxisOrder::kBLHNC, AxisOrder::kLBNHC, AxisOrder::kLHBNC, AxisOrder::kBHLNC}) {
    const bool float8 = order == AxisOrder::kLBNHC || order == AxisOrder::kBHLNC;
    GpuBackend gpu({.float8_cache = float8});
    const auto cpu = make_cpu_backend({.threads = 1, .float8_cache = float8});
    MixedStep on_gpu(gpu, order);
    MixedStep on_cpu(*cpu, order);
    const std::vector<std::byte> stale(on_gpu.cache->layout().bytes, std::byte{0xff});
    const CopyRun all{.bytes = std::ssize(stale)};
    on_gpu.cache->copy_from_host({&all, 1}, stale.data());
    EXPECT_LT(relative_error(on_gpu.run(Rows::kAll), on_cpu.run(Rows::kAll)), kRounding);
    EXPECT_EQ(bytes_of(*on_gpu.cache), bytes_of(*on_cpu.cache));
  }
}

TEST(GpuAttention, OutputRowsAloneKeepTheirBits) {
  GpuBackend gpu({});
  MixedStep step(gpu, AxisOrder::kBLHNC);
  const std::vector<float> all = step.run(Rows::kAll);
  const std::vector<float> outputs = step.run(Rows::kOutputs);
  for (size_t index = 0; const size_t row : {0, 20, 21, 37, 54}) {
    EXPECT_TRUE(same_bits(std::span(outputs).subspan(96 * index++, 96), std::span(all).subspan(96 * row, 96))) << row;
  }
}

TEST(GpuRotation, AgreesWithTheCpuInEveryForm) {
  const auto run = [](Backend& backend) {
    const auto rope = backend.load_rope(std::array{1.0F, 0.3F, 0.01F}, 1.25F);
    const auto norm = backend.load_norm(random_source(1, 10, 1), {.epsilon = 1e-5F, .offset = 1, .scale = 2});
    const Batch batch{.tokens = {0, 0, 0}, .entries = {{.position = 100000, .count = 3}}, .output_rows = {2}};
    const Tensor heads = filled(backend, 0, 3, random_values(3 * 40, 2));
    backend.plan(batch);
    backend.rotate({.head_size = 10, .rope = rope.get(), .first = 4}, heads.slice_columns(0, 20));
    backend.rotate({.head_size = 10, .norm = norm.get(), .rope = rope.get(), .interleaved = true}, heads);
    backend.rotate({.head_size = 10, .rope = rope.get(), .backwards = true, .rows = Rows::kOutputs},
                   heads.slice_rows(1, 1));
    return values_of(backend, heads);
  };
  GpuBackend gpu({});
  EXPECT_LT(relative_error(run(gpu), run(*reference_backend())), 1e-6);
}

TEST(GpuElementwise, AgreesWithTheCpu) {
  GpuBackend gpu({});
  EXPECT_LT(relative_error(run_elementwise_trial(gpu), run_elementwise_trial(*reference_backend())), kRounding);
}

TEST(GpuCache, CopiesRunsOfAnyShapeAsTheCpuDoes) {
  const auto run = [](Backend& backend) {
    CacheMemory& cache = backend.allocate_cache(
        whole_shares(backend.cache_parts({.heads = 8, .kv_heads = 8, .head_size = 128})), {.pages = 160});
    std::vector<std::byte> host(cache.layout().bytes);
    std::ranges::generate(host, [random = std::minstd_rand()]() mutable { return static_cast<std::byte>(random()); });
    std::vector<CopyRun> runs{{0, 0, cache.layout().bytes}};
    cache.copy_from_host(runs, host.data());
    runs = {{1, 3, 7, 100, 11, 13}, {4096, 8192, 20, 9, 40, 24}};
    for (int64_t index = 0; index < 5000; ++index) runs.push_back({index * 48, 100000 + index * 32, 16});
    cache.copy_from_host(runs, host.data());
    cache.zero(std::vector<ZeroRun>{{500001, 5, 3, 9}, {600000, 4096}});
    cache.copy_page({.from = 0, .to = 7});
    std::vector<std::byte> staged(70000);
    cache.stage(std::vector<CopyRun>{{7 * 65536, 100, 65536}, {3, 0, 5, 10, 7, 6}}, staged.data());
    const auto first = backend.finish_step();
    cache.copy_page({.from = 1, .to = 7});
    const auto second = backend.finish_step();
    first->wait();
    second->wait();
    return std::pair(bytes_of(cache), staged);
  };
  GpuBackend gpu({.threads = 3});
  EXPECT_TRUE(run(gpu) == run(*reference_backend()));
}

}  // namespace
}  // namespace estafet::cuda
