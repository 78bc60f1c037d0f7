#pragma once

#include "cuda/kernels/mixers/common-inl.h"
#include "cuda/kernels/mixers/hyper_arguments.h"
#include "cuda/kernels/rows-inl.h"

// For a residual of several strands. HyperOps says what these compute.
namespace estafet::cuda {

class WeighStrands {
 public:
  using Arguments = WeighStrandsArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    if (task_of_warp() >= arguments.rows) return;
    const int count = arguments.strands;
    const Global<float> row = floats_at(arguments.logits, task_of_warp());
    const auto logit = [&](int column) {
      return row[column] * arguments.scales[lesser(column / count, 2)] + arguments.biases[column];
    };
    if (lane_index() < count) row[lane_index()] = sigmoid(logit(lane_index())) + arguments.epsilon;
    if (!arguments.mixes) return;
    if (lane_index() < count) row[count + lane_index()] = logit(count + lane_index());

    float* matrix = reinterpret_cast<float*>(shared_memory()) + warp_index() * kMostKernelStrands * kMostKernelStrands;
    for (int i = lane_index(); i < count * count; i += kWarpSize) matrix[i] = logit(2 * count + i);
    sync_warp();
    if (lane_index() < count) softmax(matrix + lane_index() * count, arguments);
    for (int round = 0; round < arguments.rounds; ++round) {
      if (round > 0) balance(matrix + lane_index() * count, 1, arguments);
      balance(matrix + lane_index(), count, arguments);
    }
    sync_warp();
    for (int i = lane_index(); i < count * count; i += kWarpSize) row[2 * count + i] = matrix[i];
  }

 private:
  static ESTAFET_DEVICE void softmax(float* line, const Arguments& arguments) {
    float peak = line[0];
    for (int i = 1; i < arguments.strands; ++i) peak = fmaxf(peak, line[i]);
    float total = 0;
    for (int i = 0; i < arguments.strands; ++i) {
      line[i] = natural_power(line[i] - peak);
      total += line[i];
    }
    for (int i = 0; i < arguments.strands; ++i) line[i] = fmaf(line[i], reciprocal(total), arguments.epsilon);
  }

  // Each lane divides a row or a column by its sum.
  static ESTAFET_DEVICE void balance(float* line, int step, const Arguments& arguments) {
    sync_warp();
    if (lane_index() >= arguments.strands) return;
    float total = 0;
    for (int i = 0; i < arguments.strands; ++i) total += line[i * step];
    const float factor = reciprocal(total + arguments.epsilon);
    for (int i = 0; i < arguments.strands; ++i) line[i * step] *= factor;
  }
};

// The loads of all strands are in flight together.
ESTAFET_DEVICE void read_strands(const StrandArguments& arguments, ThreadPlace place,
                                 float (&values)[kMostKernelStrands]) {
  const Global<const float> column = floats_at(arguments.strands, place.row, place.column);
  ESTAFET_UNROLL
  for (int i = 0; i < kMostKernelStrands; ++i) values[i] = i < arguments.count ? column[i * arguments.size] : 0;
}

ESTAFET_DEVICE float mix_strands(const float (&values)[kMostKernelStrands], int count, Global<const float> weights,
                                 int step) {
  float sum = 0;
  ESTAFET_UNROLL
  for (int i = 0; i < kMostKernelStrands; ++i) {
    if (i >= count) break;
    sum = fmaf(weights[i * step], values[i], sum);
  }
  return sum;
}

struct CollapseStrands {
  using Arguments = StrandArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const ThreadPlace place(arguments.size);
    if (place.column >= arguments.size) return;
    float values[kMostKernelStrands];
    read_strands(arguments, place, values);
    store(arguments.single, place.row, place.column,
          mix_strands(values, arguments.count, floats_at(arguments.weights, place.row), 1));
  }
};

struct InjectStrands {
  using Arguments = StrandArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const ThreadPlace place(arguments.size);
    if (place.column >= arguments.size) return;
    float before[kMostKernelStrands];
    read_strands(arguments, place, before);
    const float result = load(arguments.single, place.row, place.column);
    for (int to = 0; to < arguments.count; ++to) {
      float& value = floats_at(arguments.strands, place.row, place.column)[to * arguments.size];
      const float mixed =
          arguments.mixing.data
              ? mix_strands(before, arguments.count, floats_at(arguments.mixing, place.row, to), arguments.count)
              : value;
      value = fmaf(2 * sigmoid(floats_at(arguments.weights, place.row)[to]), result, mixed);
    }
  }
};

struct GateByAgreement {
  using Arguments = StrandArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    constexpr float kLeastAgreement = 1e-6F;
    const int row = block_index() / arguments.count;
    const int first = block_index() % arguments.count * arguments.size;
    const Global<float> key = floats_at(arguments.strands, row, first);
    const Global<const float> query = floats_at(arguments.weights, row, first);
    float product = 0;
    for (int i = thread_index(); i < arguments.size; i += kThreads) product = fmaf(key[i], query[i], product);
    product = sum_of_lanes<kWarpSize>(product);
    auto* of_warps = reinterpret_cast<float*>(shared_memory());
    if (lane_index() == 0) of_warps[warp_index()] = product;
    sync_block();
    product = 0;
    for (int warp = 0; warp < kRowWarps; ++warp) product += of_warps[warp];
    const float root = sqrtf(fmaxf(fabsf(product) / sqrtf(static_cast<float>(arguments.size)), kLeastAgreement));
    const float gate = sigmoid(product == 0 ? 0 : copysignf(root, product));
    for_each_column(
        arguments.size, [&](int column) { return load(arguments.single, row, column); },
        [&](int column, float value) { key[column] = value * gate; });
  }
};

struct RepeatTokens {
  using Arguments = RepeatTokensArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const int row = block_index() * kThreads + thread_index();
    if (row >= arguments.rows) return;
    const auto value =
        static_cast<float>(resolve_token(arguments.tokens[row], arguments.last_samples) - arguments.origin);
    for (int column = 0; column < arguments.columns; ++column) floats_at(arguments.output, row)[column] = value;
  }
};

struct HashNgrams {
  using Arguments = HashNgramsArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const auto [head, token] = ThreadPlace(arguments.tokens);
    if (token >= arguments.tokens) return;
    const NgramHash& hash = arguments.heads[head];
    arguments.ids[int64_t{head} * arguments.ids_stride + token] = hash.row_of(&floats_at(arguments.recent, token)[0]);
  }
};

}  // namespace estafet::cuda
