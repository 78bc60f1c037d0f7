#include "cuda/check/weight_trials.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <numeric>
#include <utility>

#include "backend/linear.h"
#include "base/hash.h"
#include "cuda/check/trial.h"

namespace estafet::cuda {
namespace {

constexpr int kTrialVocabulary = 13;

// A few bits times a power of two, which every type of factor holds.
float random_factor(FactorType type, float size, uint64_t random) {
  const auto steps = static_cast<float>(4 + random % 4);
  if (type == FactorType::kInt8) return (random & 8U) != 0 ? steps : -steps;
  if (type == FactorType::kUint4 || type == FactorType::kFloat8) return steps;
  return type == FactorType::kExponent ? size * static_cast<float>(2U << random % 3) : size * steps;
}

uint8_t random_code(const QuantizedForm& form, uint64_t random) {
  const auto code = static_cast<int>(random % (1U << form.bits));
  if (form.kind == CodeKind::kFloat8 && code % 128 == 127) return 0;
  return static_cast<uint8_t>(form.kind == CodeKind::kSigned ? code - (1 << (form.bits - 1)) : code);
}

void write_random_rows(const QuantizedForm& form, int columns, uint64_t seed, int64_t first, int64_t count,
                       const QuantizedRows& rows) {
  // What a step of a scale is worth, with its unit.
  const float size = std::ldexp(1.0F, -form.bits - std::ilogb(columns) / 2);
  const auto fill = [&](auto* values, int run, uint64_t kind, const auto& make) {
    const int64_t per_row = values != nullptr ? columns / run : 0;
    const uint64_t start = mix64(mix64(seed) + kind) + first * per_row;
    for (int64_t index = 0; index < count * per_row; ++index) values[index] = make(mix64(start + index));
  };
  const auto factor = [&](uint64_t random) { return random_factor(form.factor_type, size, random); };
  const auto unit = [&](uint64_t random) { return random_factor(form.unit_type, size / 8, random); };
  fill(rows.codes, 1, 0, [&](uint64_t random) { return random_code(form, random); });
  fill(rows.scales, form.group_size, 1, factor);
  fill(rows.offsets, form.group_size, 2, [&](uint64_t random) {
    if (form.kind == CodeKind::kZeroPoint) return static_cast<float>(random_code(form, random));
    return form.block_size > 0 ? factor(random) : -4 * factor(random);
  });
  fill(rows.scale_units, form.block_size, 3, unit);
  fill(rows.offset_units, form.block_size, 4, [&](uint64_t random) { return -4 * unit(random); });
}

// Rows from `first` on of a matrix that has no end.
Tensor random_rows(Backend& backend, int slot, int first, int rows, int columns, float scale = 1) {
  std::vector<float> values(size_t{1} * rows * columns);
  random_source(first + rows, columns, 100 + slot, scale).read_rows(first, rows, values.data());
  return uploaded(backend, slot, rows, columns, values.data());
}

}  // namespace

TensorSource random_codes(const QuantizedForm& form, int rows, int columns, uint64_t seed, bool reordered) {
  QuantizedSource codes{form, std::bind_front(write_random_rows, form, columns, seed)};
  std::vector<int32_t> order(columns);
  std::iota(order.begin(), order.end(), 0);
  if (reordered) {
    // Sources of neighbouring seeds share an order, as a gate and its up part do.
    std::ranges::sort(order, {}, [&](int32_t column) { return mix64(mix64(seed / 2) + column); });
    codes.order = std::make_shared<const std::vector<int32_t>>(order);
  }
  const auto read_rows = [=](int64_t first, int64_t count, void* destination) {
    std::vector<float> values(count * columns);
    QuantizedBuffer buffer;
    decode_weights(form, buffer.read(codes, columns, first, count), values);
    for (int64_t index = 0; index < std::ssize(values); ++index) {
      static_cast<float*>(destination)[index - index % columns + order[index % columns]] = values[index];
    }
  };
  return {DType::kFloat32, rows, columns, read_rows, codes};
}

LinearSource without_codes(LinearSource source) {
  for (TensorSource& weights : source.weights) weights.quantized.reset();
  return source;
}

std::vector<float> run_projection(Backend& backend, const LinearSource& source, int tokens, bool normed) {
  const auto inputs = static_cast<int>(source.weights.front().columns);
  int outputs = 0;
  for (const TensorSource& weights : source.weights) outputs += static_cast<int>(weights.rows);
  const std::unique_ptr<Linear> linear = backend.load_linear(source);
  const std::unique_ptr<Norm> norm = normed ? random_norm(backend, inputs, 5) : nullptr;
  const Tensor output = source.gated ? backend.buffer(1, tokens, outputs / 2, backend.capabilities().product_input)
                                     : backend.buffer(1, tokens, outputs, DType::kFloat32);
  backend.linear(*linear, random_rows(backend, 0, 0, tokens, inputs), output, {.input_norm = norm.get()});
  return results_of_step(backend, output);
}

std::vector<float> run_embedding(Backend& backend, const TensorSource& table) {
  const auto rows = static_cast<int>(table.rows);
  const std::unique_ptr<Linear> linear = backend.load_linear({.weights = {table}, .sensitive = {0}});
  const Batch batch{.tokens = {0, rows - 1, rows / 2}, .entries = {{.count = 3}}};
  backend.plan(batch);
  const Tensor output = backend.buffer(0, 3, static_cast<int>(table.columns), DType::kFloat32);
  backend.embed(*linear, {0, rows}, output);
  return results_of_step(backend, output);
}

MixtureTrial::MixtureTrial(Backend& backend, Shape shape) : backend_(backend), shape_(std::move(shape)) {
  if (shape_.extras) {
    if (!shape_.routing.by_logits) bias_ = backend.load_values(random_source(1, shape_.experts, 1, 0.1F));
    factors_ = backend.load_values(random_source(1, shape_.experts, 2));
  }
  if (shape_.by_table) {
    const auto read_rows = [&](int64_t first, int64_t count, void* destination) {
      const int chosen = shape_.routing.chosen;
      for (int64_t index = 0; index < count * chosen; ++index) {
        static_cast<float*>(destination)[index] = static_cast<float>(mix64(first * chosen + index) % shape_.experts);
      }
    };
    table_ = backend.load_values({DType::kFloat32, kTrialVocabulary, shape_.routing.chosen, read_rows});
  }
  inner_.reserve(shape_.experts);
  down_.reserve(shape_.experts);
  for (int expert = 0; expert < shape_.experts; ++expert) {
    inner_.push_back(backend.load_linear(projection(expert, /*inner=*/true)));
    down_.push_back(backend.load_linear(projection(expert, /*inner=*/false)));
  }
}

LinearSource MixtureTrial::projection(int expert, bool inner) const {
  LinearSource source{.gated = inner && shape_.activation == Activation::kNone,
                      .activation = inner ? shape_.activation : Activation::kNone,
                      .expert = ExpertRole{.chosen = shape_.routing.chosen}};
  const int rows = inner ? shape_.size : shape_.width;
  const int columns = inner ? shape_.width : shape_.size;
  for (int part = 0; part < (source.gated ? 2 : 1); ++part) {
    const uint64_t seed = 4 * expert + (inner ? part : 2);
    source.weights.push_back(shape_.matrix
                                 ? shape_.matrix(expert, rows, columns, seed)
                                 : random_source(rows, columns, seed, 3 / std::sqrt(static_cast<float>(columns))));
    if (shape_.extras) source.biases.push_back(random_source(1, rows, ~seed));
  }
  return source;
}

std::vector<float> MixtureTrial::run(int tokens, int first) const {
  const int chosen = shape_.routing.chosen;
  const Tensor input = random_rows(backend_, 0, first, tokens, shape_.width);
  const Tensor logits = random_rows(backend_, 1, first, tokens, shape_.experts, 3);
  const Tensor output = random_rows(backend_, 2, first, tokens, shape_.width, 0.1F);
  Batch batch{.tokens = std::vector<TokenId>(tokens), .entries = {{.count = tokens}}};
  for (int token = 0; token < tokens; ++token) batch.tokens[token] = (first + token) % kTrialVocabulary;
  backend_.plan(batch);
  const Choices choices{backend_.buffer(3, tokens, chosen, DType::kInt32),
                        backend_.buffer(4, tokens, chosen, DType::kFloat32)};
  const Tensor inner = backend_.buffer(5, tokens * chosen, shape_.size, backend_.capabilities().product_input);
  const Tensor results = backend_.buffer(6, inner.rows, shape_.width, DType::kFloat32);
  ExpertOps& ops = backend_.experts();
  ops.route({shape_.routing, bias_.get(), table_.get(), factors_.get()}, Rows::kAll, logits, choices);
  const std::unique_ptr<Grouping> grouping = ops.group(choices.experts, shape_.experts);
  if (shape_.weighs_inputs) {
    ops.spread(*grouping, input, choices.weights, results);
    ops.multiply_grouped(*grouping, inner_, results, inner);
  } else {
    ops.multiply_tokens(*grouping, inner_, input, inner);
  }
  ops.multiply_grouped(*grouping, down_, inner, results);
  ops.combine(*grouping, results, shape_.weighs_inputs ? std::nullopt : std::optional(choices.weights), output,
              /*accumulate=*/true);
  return results_of_step(backend_, output);
}

std::vector<float> run_adapter_trial(Backend& backend, int sequences) {
  // More runs than a warp has lanes, and a rest.
  constexpr int kInputs = 267;
  constexpr int kPart = 11;
  constexpr float kScale = 0.1F;
  constexpr std::array kTokens{1, 2, 9};
  const auto matrix = [](uint64_t seed) { return random_source(kPart, kInputs, seed, kScale); };
  const std::array linears{backend.load_linear({.weights = {matrix(1), matrix(2)}, .gated = true}),
                           backend.load_linear({.weights = {matrix(3), matrix(4)},
                                                .biases = {random_source(1, kPart, 5), random_source(1, kPart, 6)}}),
                           backend.load_linear({.weights = {matrix(7)}, .activation = Activation::kSmooth})};
  const auto update = [](int part, int rank) {
    return LowRankUpdate{part * kPart, random_source(rank, kInputs, 8 + part, kScale), random_source(kPart, rank, 10)};
  };
  const std::array adapters{
      std::unique_ptr<LoadedAdapter>(),
      backend.load_adapter(std::vector<LinearUpdates>{
          {linears[0].get(), {update(1, 1)}}, {linears[1].get(), {update(0, 2)}}, {linears[2].get()}}),
      backend.load_adapter(std::vector<LinearUpdates>{{linears[0].get(), {update(0, 3), update(1, 2)}},
                                                      {linears[1].get(), {update(1, 1)}},
                                                      {linears[2].get(), {update(0, 2)}}})};
  const std::unique_ptr<Norm> norm = random_norm(backend, kInputs, 11);

  Batch batch;
  for (int index = 0; index < sequences; ++index) {
    batch.tokens.resize(batch.tokens.size() + kTokens.at(index));
    batch.entries.push_back({.count = kTokens.at(index), .adapter = adapters.at(index).get()});
  }
  backend.plan(batch);
  const int rows = count_of(batch.tokens);
  const Tensor input = uploaded(backend, 0, rows, kInputs, random_values(size_t{1} * rows * kInputs, 12).data());
  const Tensor output = uploaded(backend, 1, rows, 4 * kPart, random_values(size_t{4} * rows * kPart, 13).data());
  backend.linear(*linears[0], input, output.slice_columns(0, kPart), {.input_norm = norm.get()});
  backend.linear(*linears[1], input, output.slice_columns(kPart, 2 * kPart), {.accumulate = true});
  backend.linear(*linears[2], input, output.slice_columns(3 * kPart, kPart), {});
  return results_of_step(backend, output);
}

}  // namespace estafet::cuda
