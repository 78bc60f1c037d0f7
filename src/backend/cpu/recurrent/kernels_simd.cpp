#include "backend/cpu/recurrent/kernels.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/kernels/width_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/recurrent/kernels_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {
namespace {

// A slice is the columns of a strip whose sums are in registers together.
constexpr int kSliceVectors = std::min(4, kStripColumns / kLanes);
constexpr int kSliceColumns = kSliceVectors * kLanes;
constexpr int kLineFloats = kLineBytes / sizeof(float);

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }

// Rows lie too far apart for the processor to foresee them.
HWY_INLINE void fetch(const float* values, int count) {
  for (int i = 0; i < count; i += kLineFloats) __builtin_prefetch(values + i);
}

HWY_INLINE Floats exponential(Floats x) {
  return power_of_two(hn::Min(splat(126), hn::Mul(x, splat(std::numbers::log2e_v<float>))));
}

// max(x, 0) + log(1 + e), where e = exp(-|x|) and log(1 + e) = 2 atanh(e / (2 + e)).
HWY_INLINE Floats softplus(Floats x) {
  const Floats e = exponential(hn::Neg(hn::Abs(x)));
  const Floats z = hn::Div(e, hn::Add(splat(2), e));
  const Floats square = hn::Mul(z, z);
  Floats series = splat(2.0F / 13);
  for (int power = 11; power > 0; power -= 2) series = hn::MulAdd(series, square, splat(2.0F / power));
  return hn::MulAdd(series, z, hn::Max(x, hn::Zero(kFloats)));
}

HWY_INLINE Floats step_of(const DecayForm& form, Floats biased) {
  return hn::Min(splat(form.most_step), hn::Max(splat(form.least_step), softplus(biased)));
}

HWY_INLINE Floats decay_of(const DecayForm& form, Floats rate, Floats biased) {
  if (form.lowest_log) return exponential(times_sigmoid(splat(*form.lowest_log), hn::Mul(rate, biased)));
  return exponential(hn::Neg(hn::Mul(rate, step_of(form, biased))));
}

HWY_INLINE float dot(const float* left, const float* right, int count) {
  Floats sums = hn::Zero(kFloats);
  for (int i = 0; i < count; i += kLanes) {
    sums = hn::MulAdd(load_up_to(left + i, count - i), load_up_to(right + i, count - i), sums);
  }
  return hn::ReduceSum(kFloats, sums);
}

HWY_INLINE float inverse_length(const float* values, int count) {
  constexpr float kEpsilon = 1e-6F;
  return 1 / std::sqrt(dot(values, values, count) + kEpsilon);
}

// One token's slice of a tensor. Columns past the tensor's read as zero, and are not written.
struct Slice {
  HWY_INLINE static Slice zero() {
    Slice slice;
    for (Floats& vector : slice.vectors) vector = hn::Zero(kFloats);
    return slice;
  }

  HWY_INLINE static Slice load(const Tensor& tensor, int token, int column) {
    Slice slice = zero();
    for (int i = 0; i < kSliceVectors; ++i, column += kLanes) {
      if (column >= tensor.columns) continue;
      slice.vectors[i] = load_up_to(tensor.row(token) + column, tensor.columns - column);
    }
    return slice;
  }

  HWY_INLINE void store(const Tensor& tensor, int token, int column) const {
    for (int i = 0; i < kSliceVectors; ++i, column += kLanes) {
      if (column < tensor.columns) store_up_to(vectors[i], tensor.row(token) + column, tensor.columns - column);
    }
  }

  Floats vectors[kSliceVectors];
};

HWY_INLINE float* slice_state(const Burst& burst, int column) {
  return burst.strips + column / kStripColumns * kStripColumns * burst.input.keys.columns + column % kStripColumns;
}

// What all strips need of one token, in the workspace. With the decay folded into a copy of the key and into the query,
// one pass over the old state serves both.
struct DeltaToken {
  HWY_INLINE DeltaToken(float* workspace, int token, int size)
      : key(workspace + token * delta_workspace_floats(size)),
        decays(key + size),
        decayed_key(decays + size),
        decayed_query(decayed_key + size),
        strength(decayed_query + size),
        overlap(strength + 1) {}

  float* key;
  float* decays;
  float* decayed_key;
  float* decayed_query;
  float* strength;
  float* overlap;  // of the query and the key
};

void prepare_delta_token(const Burst& burst, int token, float strength, const DeltaToken& prepared) {
  const int size = burst.input.keys.columns;
  const float* query = burst.input.queries.row(token);
  const float* key = burst.input.keys.row(token);
  const float* steps = burst.input.steps.row(token);
  const float key_factor = inverse_length(key, size);
  const float query_factor = inverse_length(query, size) / std::sqrt(static_cast<float>(size));
  *prepared.overlap = dot(query, key, size) * query_factor * key_factor;
  *prepared.strength = hn::GetLane(times_sigmoid(splat(1), splat(strength)));

  const Floats rate = exponential(splat(burst.log_rate));
  Floats decays = decay_of(burst.form, rate, splat(steps[0] + burst.biases[0]));
  for (int i = 0; i < size; i += kLanes) {
    const int rest = size - i;
    if (burst.input.steps.columns > 1) {
      decays = decay_of(burst.form, rate, hn::Add(load_up_to(steps + i, rest), load_up_to(burst.biases + i, rest)));
    }
    const Floats unit_key = hn::Mul(load_up_to(key + i, rest), splat(key_factor));
    const Floats scaled_query = hn::Mul(load_up_to(query + i, rest), splat(query_factor));
    store_up_to(unit_key, prepared.key + i, rest);
    store_up_to(decays, prepared.decays + i, rest);
    store_up_to(hn::Mul(unit_key, decays), prepared.decayed_key + i, rest);
    store_up_to(hn::Mul(scaled_query, decays), prepared.decayed_query + i, rest);
  }
}

HWY_INLINE void apply_delta_token(const Burst& burst, int token, int column, const DeltaToken& prepared) {
  const int size = burst.input.keys.columns;
  float* state = slice_state(burst, column);
  Slice recalled = Slice::zero();
  Slice result = Slice::zero();
#pragma unroll(2)
  for (int row = 0; row < size; ++row) {
    const Floats key = splat(prepared.decayed_key[row]);
    const Floats query = splat(prepared.decayed_query[row]);
    for (int i = 0; i < kSliceVectors; ++i) {
      const Floats old = hn::LoadU(kFloats, state + row * kStripColumns + i * kLanes);
      recalled.vectors[i] = hn::MulAdd(key, old, recalled.vectors[i]);
      result.vectors[i] = hn::MulAdd(query, old, result.vectors[i]);
    }
  }

  Slice change = Slice::load(burst.input.values, token, column);
  for (int i = 0; i < kSliceVectors; ++i) {
    change.vectors[i] = hn::Mul(hn::Sub(change.vectors[i], recalled.vectors[i]), splat(*prepared.strength));
    result.vectors[i] = hn::MulAdd(splat(*prepared.overlap), change.vectors[i], result.vectors[i]);
  }
  result.store(burst.output, token, column);

#pragma unroll(2)
  for (int row = 0; row < size; ++row) {
    const Floats key = splat(prepared.key[row]);
    const Floats decay = splat(prepared.decays[row]);
    for (int i = 0; i < kSliceVectors; ++i) {
      float* values = state + row * kStripColumns + i * kLanes;
      hn::StoreU(hn::MulAdd(key, change.vectors[i], hn::Mul(decay, hn::LoadU(kFloats, values))), kFloats, values);
    }
  }
}

void delta_rule(const Burst& burst, Tensor strengths, float* workspace) {
  const int tokens = burst.output.rows;
  const int size = burst.input.keys.columns;
  for (int token = 0; token < tokens; ++token) {
    const int ahead = std::min(token + 2, tokens - 1);
    fetch(burst.input.queries.row(ahead), size);
    fetch(burst.input.keys.row(ahead), size);
    fetch(burst.input.steps.row(ahead), burst.input.steps.columns);
    fetch(strengths.row(ahead), 1);
    prepare_delta_token(burst, token, *strengths.row(token), DeltaToken(workspace, token, size));
  }
  for (int column = 0; column < burst.output.columns; column += kSliceColumns) {
    for (int token = 0; token < tokens; ++token) {
      fetch(burst.input.values.row(token) + column, kSliceColumns);
      fetch(burst.output.row(token) + column, kSliceColumns);
      apply_delta_token(burst, token, column, DeltaToken(workspace, token, size));
    }
  }
}

HWY_INLINE void scan_token(const Burst& burst, int token, int column, float step, float decay, float skip) {
  const int size = burst.input.keys.columns;
  const float* queries = burst.input.queries.row(token);
  const float* keys = burst.input.keys.row(token);
  float* state = slice_state(burst, column);
  Slice change = Slice::load(burst.input.values, token, column);
  Slice result;
  for (int i = 0; i < kSliceVectors; ++i) {
    result.vectors[i] = hn::Mul(change.vectors[i], splat(skip));
    change.vectors[i] = hn::Mul(change.vectors[i], splat(step));
  }
#pragma unroll(2)
  for (int row = 0; row < size; ++row) {
    const Floats key = splat(keys[row]);
    const Floats query = splat(queries[row]);
    for (int i = 0; i < kSliceVectors; ++i) {
      float* values = state + row * kStripColumns + i * kLanes;
      const Floats updated = hn::MulAdd(key, change.vectors[i], hn::Mul(splat(decay), hn::LoadU(kFloats, values)));
      hn::StoreU(updated, kFloats, values);
      result.vectors[i] = hn::MulAdd(query, updated, result.vectors[i]);
    }
  }
  result.store(burst.output, token, column);
}

void scan(const Burst& burst, float skip) {
  const int tokens = burst.output.rows;
  float steps[kBurstTokens] = {};
  float decays[kBurstTokens];
  for (int token = 0; token < tokens; ++token) steps[token] = *burst.input.steps.row(token) + *burst.biases;
  for (int token = 0; token < tokens; token += kLanes) {
    const Floats biased = hn::LoadU(kFloats, steps + token);
    hn::StoreU(decay_of(burst.form, exponential(splat(burst.log_rate)), biased), kFloats, decays + token);
    hn::StoreU(step_of(burst.form, biased), kFloats, steps + token);
  }
  for (int column = 0; column < burst.output.columns; column += kSliceColumns) {
    for (int token = 0; token < tokens; ++token) {
      const int next = std::min(token + 1, tokens - 1);
      fetch(burst.input.queries.row(next), burst.input.queries.columns);
      fetch(burst.input.keys.row(next), burst.input.keys.columns);
      fetch(burst.input.values.row(next) + column, kSliceColumns);
      fetch(burst.output.row(token) + column, kSliceColumns);
      scan_token(burst, token, column, steps[token], decays[token], skip);
    }
  }
}

void convolve(const ConvolutionTask& task) {
  for (int i = 0; i < task.channels; i += kLanes) {
    const int rest = task.channels - i;
    Floats sum = task.bias != nullptr ? load_up_to(task.bias + i, rest) : hn::Zero(kFloats);
    for (int tap = 0; tap < task.taps; ++tap) {
      const Floats weights = load_up_to(task.weights + tap * task.weight_stride + i, rest);
      sum = hn::MulAdd(weights, load_up_to(task.inputs[tap] + i, rest), sum);
    }
    store_up_to(task.silu ? times_sigmoid(sum, sum) : sum, task.output + i, rest);
  }
}

void gate(GateKind kind, const float* gates, int count, float* values) {
  for (int i = 0; i < count; i += kLanes) {
    const Floats by = load_up_to(gates + i, count - i);
    Floats result = load_up_to(values + i, count - i);
    if (kind != GateKind::kSigmoid) result = hn::Mul(result, by);
    if (kind != GateKind::kPlain) result = times_sigmoid(result, by);
    store_up_to(result, values + i, count - i);
  }
}

}  // namespace

RecurrentKernels recurrent_kernels() { return {&convolve, &delta_rule, &scan, &gate}; }

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace estafet::cpu {

RecurrentKernels recurrent_kernels(VectorWidth width) { return ESTAFET_FOR_WIDTH(width, recurrent_kernels)(); }

}  // namespace estafet::cpu
#endif
