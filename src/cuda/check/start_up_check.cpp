#include "cuda/check/start_up_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/log.h"
#include "cuda/check/mixer_trial.h"
#include "cuda/check/trial.h"
#include "cuda/check/weight_trials.h"
#include "cuda/gpu_backend.h"

namespace estafet::cuda {
namespace {

// The devices round to bfloat16 in different places, which alone gives a few thousandths.
constexpr double kTolerance = 0.02;

// No size is a multiple of a tile, and each product is deeper than the stages of any.
constexpr std::array kProductTrials{ProductTrial{.inputs = 1096, .outputs = 24, .gated = true, .normed = true},
                                    ProductTrial{.inputs = 392, .outputs = 136, .normed = true, .accumulate = true}};
constexpr int kProductTokens = 130;

// It crosses a span, and its single tokens come often enough for the last to be replayed from a graph.
constexpr std::array kAttentionSteps{kSpanKeys - 3, 6, 1, 1, 1};
constexpr std::array kAttentionTokens{kSpanKeys + 6};

void require(bool passed, std::string_view kernel, std::string_view fault) {
  if (!passed) fail(ErrorKind::kInternal, "{} {}", kernel, fault);
}

void require_close(std::span<const float> actual, std::span<const float> expected, std::string_view kernel) {
  const double error = relative_error(actual, expected);
  require(error < kTolerance, kernel, fmt::format("differs from the CPU's by {:.2g} of its size", error));
}

void require_same(std::span<const float> actual, std::span<const float> expected, std::string_view kernel) {
  require(same_bits(actual, expected.first(actual.size())), kernel, "gives other bits in another batch");
}

std::vector<float> run_forced(GpuBackend& gpu, const ProductTrial& trial, KernelId kernel, int tokens) {
  gpu.products().force(kernel);
  return trial.run(gpu, tokens);
}

void check_products(GpuBackend& gpu, Backend& reference) {
  const KernelId largest = KernelId::kProduct + (count_of(kProductTiles) - 1);
  for (const ProductTrial& trial : kProductTrials) {
    const std::vector<float> base = run_forced(gpu, trial, largest, kProductTokens);
    require_close(base, trial.run(reference, kProductTokens), "the product");
    require_same(run_forced(gpu, trial, KernelId::kNormedProduct, 2), base, "the product with its norm");
    for (int tile = 0; tile + 1 < count_of(kProductTiles); ++tile) {
      const int tokens = kProductTiles.at(tile).tokens + 1;
      require_same(run_forced(gpu, trial, KernelId::kProduct + tile, tokens), base,
                   fmt::format("product tile {}", tile));
    }
  }
}

// Each kind of code takes one kernel, and is deeper than its stages. It must give the bits of its values in bfloat16.
void check_codes(GpuBackend& gpu, Backend& reference) {
  using enum CodeKind;
  const std::array<QuantizedForm, 1 + kProductTiles.size()> forms{
      {{kFloat8, 8, 128},
       {kSigned, 6, 16, FactorType::kInt8, 256, FactorType::kFloat16},
       {kOffset, 4, 32, FactorType::kInt8, 256, FactorType::kFloat16},
       {kFloat4, 4, 32, FactorType::kExponent},
       {kZeroPoint, 8, 32, FactorType::kFloat16}}};
  for (int index = 0; index < count_of(forms); ++index) {
    const ProductTile& tile = kProductTiles.at(std::max(index - 1, 0));
    const LinearSource source{.weights = {random_codes(forms.at(index), 9, tile.depth * (tile.coded_stages + 1), 1)}};
    gpu.products().force(KernelId::kNormedProduct);
    const std::vector<float> expected = run_projection(gpu, without_codes(source), 2);
    if (index > 0) gpu.products().force(KernelId::kProduct + (index - 1));
    require(same_bits(run_projection(gpu, source, 2), expected), fmt::format("quantised product {}", index),
            "gives other bits than its weights in bfloat16");
  }
  gpu.products().force(std::nullopt);
  const TensorSource table = random_codes(forms.back(), 20, 64, 1, /*reordered=*/true);
  require_close(run_embedding(gpu, table), run_embedding(reference, table), "the quantised embedding");
}

void check_rounding(const CudaOptions& options) {
  GpuBackend gpu({.device = options.device, .quantization = options.quantization, .graphs = false});
  const auto cpu = make_cpu_backend({.threads = 1, .dtype = DType::kFloat32, .quantization = options.quantization});
  const LinearSource source{.weights = {random_source(20, 136, 1)}};
  require_close(run_projection(gpu, source, 3, /*normed=*/true), run_projection(*cpu, source, 3, /*normed=*/true),
                "the product of rounded weights");
  require_close(run_embedding(gpu, source.weights[0]), run_embedding(*cpu, source.weights[0]), "the rounded embedding");
}

// The first routes in groups and has biases, and the second has an activation order for each expert.
void check_experts(Backend& gpu, Backend& reference) {
  const auto reordered = [](int /*expert*/, int rows, int columns, uint64_t seed) {
    return random_codes({CodeKind::kZeroPoint, 4, 32, FactorType::kFloat16}, rows, columns, seed, /*reordered=*/true);
  };
  const Routing in_groups{.chosen = 2, .scoring = Scoring::kSigmoid, .groups = 2, .normalize = true};
  for (const auto& [shape, tokens] :
       {std::pair<MixtureTrial::Shape, int>{{4, 16, 8, in_groups, /*extras=*/true}, 10},
        {{.experts = 2, .width = 32, .size = 32, .routing = {.chosen = 1}, .weighs_inputs = true, .matrix = reordered},
         2}}) {
    const MixtureTrial trial(gpu, shape);
    const std::vector<float> together = trial.run(tokens);
    require_close(together, MixtureTrial(reference, shape).run(tokens), "the mixture of experts");
    require_same(trial.run(1), together, "the mixture of experts");
  }
}

void check_adapters(Backend& gpu, Backend& reference) {
  const std::vector<float> mixed = run_adapter_trial(gpu, 3);
  require_close(mixed, run_adapter_trial(reference, 3), "the product with adapters");
  require_same(run_adapter_trial(gpu, 1), mixed, "the product beside adapters");
}

// These grow with the GPU, so that the library's blocks take several tiles each.
void check_library(GpuBackend& gpu) {
  const int scale = gpu.device().multiprocessors;
  for (ProductTrial trial : {kProductTrials[0], kProductTrials[1], ProductTrial{.inputs = 72}}) {
    trial.outputs += 32 * scale;
    require_same(run_forced(gpu, trial, kLibraryProduct, 10 * scale),
                 run_forced(gpu, trial, KernelId::kProduct + 1, 10 * scale), "it");
  }
  const LinearSource coded{.weights = {random_codes({CodeKind::kFloat8}, 24, 96, 1)}};
  const std::vector<float> expected = run_projection(gpu, coded, 3);
  gpu.products().force(kLibraryProduct);
  require_same(run_projection(gpu, coded, 3), expected, "with widened weights it");
}

void check_sampling(Backend& gpu, Backend& reference) {
  constexpr int kVocabulary = 9001;
  const auto agree = [](const RankedToken& left, const RankedToken& right) {
    return left.token == right.token && left.rank == right.rank && std::abs(left.logprob - right.logprob) < 1e-3F;
  };
  const auto same = [&](const Sample& left, const Sample& right) {
    if (left.token != right.token || left.score.has_value() != right.score.has_value()) return false;
    return !left.score || (agree(left.score->chosen, right.score->chosen) &&
                           std::ranges::equal(left.score->top, right.score->top, agree));
  };
  require(std::ranges::equal(run_sampling_trial(gpu, kVocabulary), run_sampling_trial(reference, kVocabulary), same),
          "sampling", "differs from the CPU's");
}

std::vector<Attention> trial_layers() {
  return {{.heads = 2, .kv_heads = 1, .head_size = 64},
          {.heads = 1, .kv_heads = 1, .head_size = 128},
          {.heads = 1, .kv_heads = 1, .head_size = 256, .window = 20},
          {.heads = 1, .kv_heads = 1, .head_size = 512, .window = 24, .chunked = true, .softcap = 2}};
}

// Returns the results of the first layer, which are the same in any steps.
std::vector<float> check_attention(Backend& gpu, Backend& reference) {
  const AttentionTrial trial(gpu, trial_layers(), kAttentionTokens[0]);
  const auto expected = AttentionTrial(reference, trial_layers(), kAttentionTokens[0]).run(kAttentionTokens);
  const auto whole = trial.run(kAttentionTokens);
  const auto stepped = trial.run(kAttentionSteps);
  for (size_t layer = 0; layer < expected.size(); ++layer) {
    const std::string kernel = fmt::format("attention with heads of {}", trial_layers()[layer].head_size);
    require_close(whole[layer], expected[layer], kernel);
    require_same(stepped[layer], whole[layer], kernel);
  }
  return whole.front();
}

// A backend has one cache, so these have their own.
void check_mixers(const CudaOptions& options) {
  constexpr int kTokens = 35;
  GpuBackend gpu(options);
  const std::unique_ptr<Backend> cpu = make_cpu_backend({.threads = 1, .float8_cache = options.float8_cache});
  const MixerTrial trial(gpu, small_mixer_layers(), kTokens);
  const auto expected = MixerTrial(*cpu, small_mixer_layers(), kTokens).run({{kTokens}});
  const auto whole = trial.run({{kTokens}});
  const auto stepped = trial.run({{kTokens - 4, 3, 1}}, /*overshoot=*/1);
  for (int layer = 0; layer < count_of(expected); ++layer) {
    require_close(whole[layer], expected[layer], trial.name_of(layer));
    require_same(stepped[layer], whole[layer], trial.name_of(layer));
  }
}

void check_graphs(const CudaOptions& options, std::span<const float> expected) {
  GpuBackend gpu(options);
  const AttentionTrial trial(gpu, {trial_layers().front()}, kAttentionTokens[0]);
  require(same_bits(trial.run(kAttentionSteps).front(), expected), "a graph", "gives other bits than its launches");
}

// A fault, unlike a wrong result, leaves the GPU unusable for this process.
bool fast_path_passes(GpuBackend& gpu, std::string_view name, std::string_view remedy,
                      const std::function<void()>& check) {
  try {
    check();
    return true;
  } catch (const Error& error) {
    log_warning("Not using {}, which failed the start-up check: {}. Answers are the same, but slower", name,
                error.what());
  }
  try {
    gpu.record()->wait();
  } catch (const Error& error) {
    fail(error.kind(), "{}, in {}; {} leaves it out", error.what(), name, remedy);
  }
  return false;
}

}  // namespace

CudaOptions check_kernels(CudaOptions options, Backend& reference) {
  const Time start = Clock::now();
  const CudaOptions plain{
      .device = options.device, .graphs = false, .library_products = false, .float8_cache = options.float8_cache};
  GpuBackend gpu(plain);
  std::vector<float> attended;
  try {
    require_close(run_row_trial(gpu), run_row_trial(reference), "work on rows");
    require_close(run_elementwise_trial(gpu), run_elementwise_trial(reference), "work on elements");
    require_close(run_encoder_trial(gpu), run_encoder_trial(reference), "work for encoders");
    check_products(gpu, reference);
    check_codes(gpu, reference);
    if (options.quantization != Quantization::kNone) check_rounding(options);
    check_experts(gpu, reference);
    check_adapters(gpu, reference);
    check_sampling(gpu, reference);
    attended = check_attention(gpu, reference);
    check_mixers(plain);
  } catch (const Error& error) {
    fail(error.kind(), "the start-up check failed on {}: {}. --device cpu does not need the GPU", gpu.device().name,
         error.what());
  }
  options.graphs = options.graphs &&
                   fast_path_passes(gpu, "CUDA graphs", "--enforce-eager", [&] { check_graphs(options, attended); });
  options.library_products = options.library_products && gpu.device().has_library_product &&
                             fast_path_passes(gpu, "CUTLASS's product", "ESTAFET_CUTLASS=0", [&] {
                               GpuBackend with_library({.device = options.device});
                               check_library(with_library);
                             });
  log_info("{} passed the start-up check in {:.1f} s; graphs: {}, CUTLASS: {}", gpu.device().name,
           to_seconds(Clock::now() - start), options.graphs ? "on" : "off", options.library_products ? "on" : "off");
  return options;
}

}  // namespace estafet::cuda
