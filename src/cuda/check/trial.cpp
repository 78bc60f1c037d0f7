#include "cuda/check/trial.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "backend/encoder_ops.h"
#include "base/hash.h"
#include "cuda/kernels/encoder_arguments.h"

namespace estafet::cuda {
namespace {

float random_value(uint64_t seed, uint64_t index, float scale) {
  return (static_cast<float>(mix64(mix64(seed) + index) >> 40U) * 0x1p-23F - 1) * scale;
}

int columns_of(const Attention& layer) { return (layer.heads + 2 * layer.kv_heads) * layer.head_size; }

std::unique_ptr<Rope> usual_rope(Backend& backend, int head_size) {
  std::vector<float> frequencies(head_size / 2);
  for (int pair = 0; pair < count_of(frequencies); ++pair) {
    frequencies[pair] = std::pow(1e4F, -2.0F * static_cast<float>(pair) / static_cast<float>(head_size));
  }
  return backend.load_rope(frequencies, 1);
}

}  // namespace

std::vector<float> random_values(size_t count, uint64_t seed, float scale) {
  std::vector<float> values(count);
  for (size_t index = 0; index < count; ++index) values[index] = random_value(seed, index, scale);
  return values;
}

TensorSource random_source(int64_t rows, int64_t columns, uint64_t seed, float scale) {
  const auto read_rows = [=](int64_t first, int64_t count, void* destination) {
    for (int64_t index = 0; index < count * columns; ++index) {
      static_cast<float*>(destination)[index] = random_value(seed, first * columns + index, scale);
    }
  };
  return {DType::kFloat32, rows, columns, read_rows};
}

Tensor uploaded(Backend& backend, int slot, int rows, int columns, const float* values) {
  const Tensor tensor = backend.buffer(slot, rows, columns, DType::kFloat32);
  backend.upload(values, tensor);
  return tensor;
}

void append_downloaded(Backend& backend, Tensor tensor, std::vector<float>& values) {
  const size_t count = static_cast<size_t>(tensor.rows) * tensor.columns;
  values.resize(values.size() + count);
  const std::span<float> added = std::span(values).last(count);
  if (tensor.dtype == DType::kFloat32) {
    backend.download(tensor, added.data());
    return;
  }
  std::vector<uint16_t> narrow(count);
  backend.download(tensor, narrow.data());
  std::ranges::transform(narrow, added.begin(), bfloat16_to_float);
}

std::vector<float> results_of_step(Backend& backend, Tensor output) {
  std::vector<float> results;
  append_downloaded(backend, output, results);
  backend.finish_step()->wait();
  return results;
}

std::unique_ptr<Norm> random_norm(Backend& backend, int size, uint64_t seed) {
  return backend.load_norm(random_source(1, size, seed, 0.5F), {.epsilon = 1e-6F, .offset = 1});
}

double relative_error(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size()) return NAN;
  double difference = 0;
  double length = 0;
  for (size_t index = 0; index < actual.size(); ++index) {
    difference = std::hypot(difference, double{actual[index]} - expected[index]);
    length = std::hypot(length, expected[index]);
  }
  return difference / length;
}

bool same_bits(std::span<const float> left, std::span<const float> right) {
  return std::ranges::equal(std::as_bytes(left), std::as_bytes(right));
}

std::vector<float> ProductTrial::run(Backend& backend, int tokens) const {
  LinearSource source{.gated = gated};
  for (int part = 0; part < (gated ? 2 : 1); ++part) {
    source.weights.push_back(random_source(outputs, inputs, 1 + part, 3 / std::sqrt(static_cast<float>(inputs))));
    if (biased) source.biases.push_back(random_source(1, outputs, 3 + part));
  }
  const std::unique_ptr<Linear> weights = backend.load_linear(source);
  const std::unique_ptr<Norm> norm = normed ? random_norm(backend, inputs, 5) : nullptr;
  const Tensor input = uploaded(backend, 0, tokens, inputs, random_values(size_t{1} * tokens * inputs, 6).data());
  const Tensor output =
      accumulate ? uploaded(backend, 1, tokens, outputs, random_values(size_t{1} * tokens * outputs, 7).data())
                 : backend.buffer(1, tokens, outputs, gated ? backend.capabilities().product_input : DType::kFloat32);
  backend.linear(*weights, input, output, {.input_norm = norm.get(), .accumulate = accumulate});
  return results_of_step(backend, output);
}

AttentionTrial::AttentionTrial(Backend& backend, std::vector<Attention> layers, int tokens, int block_size)
    : backend_(backend), layers_(std::move(layers)), tokens_(tokens) {
  std::vector<Part> parts;
  for (int index = 0; index < count_of(layers_); ++index) {
    layers_[index].layer = index;
    layers_[index].scale = 1 / std::sqrt(static_cast<float>(layers_[index].head_size));
    for (Part& part : backend.cache_parts(layers_[index])) parts.push_back(std::move(part));
  }
  PageTable backwards(ceil_div(tokens, block_size));
  std::iota(backwards.rbegin(), backwards.rend(), 0);
  cache_ = &backend.allocate_cache(whole_shares(parts), {.block_size = block_size, .pages = count_of(backwards)});
  tables_.assign(cache_->layout().pools.size(), backwards);
}

std::vector<std::vector<float>> AttentionTrial::run(std::span<const int> steps) const {
  std::vector<std::vector<float>> results(layers_.size());
  for (Attention layer : layers_) {
    const int size = layer.head_size;
    const std::unique_ptr<Values> sinks = backend_.load_values(random_source(1, layer.heads, 3, 2));
    if (layer.softcap != 0) layer.sinks = sinks.get();
    const std::unique_ptr<Norm> norm = random_norm(backend_, size, 1);
    const std::unique_ptr<Rope> rope = usual_rope(backend_, size);
    const std::vector<float> inputs = random_values(size_t{1} * tokens_ * columns_of(layer), 2);
    for (int position = 0; const int count : steps) {
      const Tensor all =
          uploaded(backend_, 0, count, columns_of(layer), &inputs[size_t{1} * position * columns_of(layer)]);
      const Tensor queries = all.slice_columns(0, layer.heads * size);
      const Tensor keys = all.slice_columns(queries.columns, layer.kv_heads * size);
      const Tensor output = backend_.buffer(1, count, queries.columns, DType::kFloat32);
      const Batch batch{.tokens = std::vector<TokenId>(count),
                        .entries = {{.position = position,
                                     .count = count,
                                     .tables = tables_,
                                     .sequence = 1,
                                     .kept_pages = position / cache_->layout().block_size}}};
      backend_.plan(batch);
      backend_.rotate({size, norm.get(), rope.get()}, queries);
      backend_.rotate({size, norm.get(), rope.get()}, keys);
      backend_.write_cache(layer, keys, all.slice_columns(queries.columns + keys.columns, keys.columns));
      backend_.attend(layer, Rows::kAll, queries, output);
      append_downloaded(backend_, output, results[layer.layer]);
      backend_.finish_step()->wait();
      position += count;
    }
  }
  return results;
}

std::vector<float> run_row_trial(Backend& backend) {
  constexpr int kVocabulary = 11;
  constexpr int kColumns = 300;
  const std::unique_ptr<Linear> table = backend.load_linear({.weights = {random_source(kVocabulary, kColumns, 1)}});
  const std::unique_ptr<Norm> norm = random_norm(backend, kColumns / 2, 2);
  const Batch batch{.tokens = {7, 0, 10}, .entries = {{.count = 3}}, .output_rows = {0, 2}};
  backend.plan(batch);
  const Tensor embedded = backend.buffer(0, 3, kColumns, DType::kFloat32);
  const Tensor mixed = uploaded(backend, 1, 3, kColumns, random_values(3 * kColumns, 3).data());
  const Tensor outputs = backend.buffer(2, 2, kColumns, DType::kFloat32);
  backend.embed(*table, {0, kVocabulary}, embedded);
  backend.normalize(*norm, embedded, mixed, /*accumulate=*/true);
  backend.scale(embedded, 0.75F, mixed, /*accumulate=*/true);
  backend.multiply_by_sigmoid(embedded.slice_columns(0, kColumns / 3), mixed);
  backend.gather_outputs(mixed, outputs);
  return results_of_step(backend, outputs);
}

std::vector<float> run_elementwise_trial(Backend& backend) {
  constexpr int kColumns = 2100;
  const TensorSource biases = random_source(1, kColumns, 1);
  const auto biased = backend.load_layer_norm(random_source(1, kColumns, 2), &biases,
                                              {.epsilon = 1e-5F, .kind = NormKind::kBiasedLayer});
  const auto grouped = backend.load_layer_norm(random_source(1, 70, 3), nullptr,
                                               {.epsilon = 1e-5F, .offset = 1, .kind = NormKind::kLayer});
  const auto weights = backend.load_linear({.weights = {random_source(8, kColumns, 4, 0.1F)}});
  const auto table = backend.load_values(random_source(7, kColumns, 5));
  const Batch batch{.tokens = {0, 0, 0}, .entries = {{.position = 5, .count = 3}}, .output_rows = {2}};
  backend.plan(batch);
  std::vector<float> inputs = random_values(3 * kColumns, 6);
  for (float& input : inputs) input += 2;
  const Tensor values = uploaded(backend, 0, 3, kColumns, inputs.data());
  const Tensor normed = backend.buffer(1, 3, kColumns, DType::kFloat32);
  backend.add_positions(*table, values);
  backend.normalize(*grouped, values, normed, /*accumulate=*/false);
  backend.multiply(values, normed);
  backend.rotate({.head_size = 70, .temperature = {0.5F, 2, 1}}, normed);
  backend.rotate({.head_size = 70, .rows = Rows::kOutputs, .temperature = {0.3F, 7}}, normed.slice_rows(0, 1));
  backend.softcap(4, normed);
  const Tensor product = backend.buffer(2, 3, 8, DType::kFloat32);
  backend.linear(*weights, values, product, {.input_norm = biased.get()});
  std::vector<float> results;
  append_downloaded(backend, normed, results);
  // So that these few weigh as much as the others.
  backend.scale(product, 20, product, /*accumulate=*/false);
  append_downloaded(backend, product, results);
  backend.finish_step()->wait();
  return results;
}

std::vector<Sample> run_sampling_trial(Backend& backend, int vocabulary) {
  const std::array<SamplingParams, 4> params{{{.temperature = 0, .logprobs = 3},
                                              {.temperature = 0.8F, .top_k = 40, .top_p = 0.5F, .seed = 1},
                                              {.temperature = 1.2F, .min_p = 0.1F, .seed = 2, .logprobs = 0},
                                              {.temperature = 0,
                                               .repetition_penalty = 1.5F,
                                               .frequency_penalty = 10,
                                               .logit_bias = {{1, 90.0F}, {2, 80.0F}, {3, 70.0F}, {4, 50.0F}},
                                               .banned_sequences = {{3, 2}}}}};
  const std::vector<TokenId> history{5, 3, 3};
  const TokenMask mask(ceil_div<size_t>(vocabulary, kMaskWordBits), ~2U);
  std::vector<SampleRow> rows;
  rows.reserve(params.size());
  for (const SamplingParams& each : params) rows.push_back({.params = &each, .settled = history, .prompt_length = 1});
  rows.back().mask = mask;
  backend.sample(uploaded(backend, 0, count_of(rows), vocabulary, random_values(rows.size() * vocabulary, 1, 8).data()),
                 rows);
  return backend.finish_step()->wait();
}

// The head is padded, and the second segment crosses a step of keys.
std::vector<float> run_encoder_trial(Backend& backend) {
  constexpr int kSize = 24;
  constexpr int kRows = kSegmentStepKeys + 5;
  constexpr std::array kSegments{Range{0, 3}, Range{3, kRows}};
  const Batch batch;
  backend.plan(batch);
  const Tensor all = uploaded(backend, 0, kRows, 3 * kSize, random_values(size_t{3} * kSize * kRows, 1, 2).data());
  const Tensor turns = uploaded(backend, 1, kRows, kSize, random_values(size_t{kSize} * kRows, 2).data());
  const Tensor mixed = backend.buffer(2, kRows, kSize, DType::kFloat32);
  const Tensor means = backend.buffer(3, count_of(kSegments), kSize, DType::kFloat32);
  EncoderOps& ops = backend.encoder();
  ops.rotate(kSize, turns, all.slice_columns(0, 2 * kSize));
  ops.attend({.heads = 1, .head_size = kSize, .scale = 0.2F, .reach = 40}, kSegments, all.slice_columns(0, kSize),
             all.slice_columns(kSize, kSize), all.slice_columns(2 * kSize, kSize), mixed);
  ops.average(kSegments, mixed, means);
  std::vector<float> values;
  append_downloaded(backend, mixed, values);
  append_downloaded(backend, means, values);
  backend.finish_step()->wait();
  return values;
}

}  // namespace estafet::cuda
