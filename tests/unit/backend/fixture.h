#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "base/hash.h"

namespace estafet {

// Row-major test data. The CPU backend's tensors are host memory, so it can be passed as one.
struct Matrix {
  int rows = 0;
  int columns = 0;
  std::vector<float> values = std::vector<float>(static_cast<size_t>(rows) * columns);

  // Uniform between -scale and scale.
  static Matrix random(int rows, int columns, uint64_t seed, float scale = 1) {
    Matrix matrix{rows, columns};
    uint64_t counter = mix64(seed);
    for (float& value : matrix.values) value = (static_cast<float>(mix64(counter++) >> 40U) * 0x1p-23F - 1) * scale;
    return matrix;
  }

  float* row(int index) { return values.data() + index * columns; }
  const float* row(int index) const { return values.data() + index * columns; }
  Tensor tensor() { return {values.data(), DType::kFloat32, rows, columns, columns}; }

  // Whole numbers as the bits of int32, for a tensor that is viewed as such.
  Matrix to_indices() const {
    Matrix indices = *this;
    for (float& value : indices.values) value = std::bit_cast<float>(static_cast<int32_t>(value));
    return indices;
  }

  Matrix rounded_to(DType dtype) const {
    Matrix rounded = *this;
    if (dtype == DType::kFloat32) return rounded;
    for (float& value : rounded.values) value = bfloat16_to_float(float_to_bfloat16(value));
    return rounded;
  }

  // As float32 or bfloat16. The matrix must outlive the source.
  TensorSource source(DType dtype = DType::kFloat32) const {
    return {dtype, rows, columns, [this, dtype](int64_t first, int64_t count, void* destination) {
              const float* from = row(static_cast<int>(first));
              if (dtype == DType::kFloat32) {
                std::copy_n(from, count * columns, static_cast<float*>(destination));
              } else {
                std::transform(from, from + count * columns, static_cast<uint16_t*>(destination), float_to_bfloat16);
              }
            }};
  }
};

inline testing::AssertionResult same_bits(const Matrix& actual, const Matrix& expected) {
  if (actual.values.size() != expected.values.size()) return testing::AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < actual.values.size(); ++i) {
    if (std::bit_cast<uint32_t>(actual.values[i]) == std::bit_cast<uint32_t>(expected.values[i])) continue;
    return testing::AssertionFailure() << "row " << i / actual.columns << ", column " << i % actual.columns << ": "
                                       << actual.values[i] << " is not " << expected.values[i];
  }
  return testing::AssertionSuccess();
}

inline testing::AssertionResult close_to(const Matrix& actual, const Matrix& expected, double tolerance) {
  if (actual.values.size() != expected.values.size()) return testing::AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < actual.values.size(); ++i) {
    if (std::abs(actual.values[i] - expected.values[i]) <= tolerance * (1 + std::abs(expected.values[i]))) continue;
    return testing::AssertionFailure() << "row " << i / actual.columns << ", column " << i % actual.columns << ": "
                                       << actual.values[i] << " is far from " << expected.values[i];
  }
  return testing::AssertionSuccess();
}

// The RMS norm of each group of gains.columns values, in double precision.
inline Matrix reference_norm(Matrix input, const Matrix& gains, double epsilon) {
  for (size_t first = 0; first < input.values.size(); first += gains.columns) {
    float* group = &input.values[first];
    double squares = 0;
    for (int i = 0; i < gains.columns; ++i) squares += double{group[i]} * group[i];
    const double rms = std::sqrt(squares / gains.columns + epsilon);
    for (int i = 0; i < gains.columns; ++i) group[i] = static_cast<float>(group[i] / rms * gains.values[i]);
  }
  return input;
}

inline Matrix reference_linear(const Matrix& input, const Matrix& weights, const Matrix* bias = nullptr) {
  Matrix output{input.rows, weights.rows};
  for (int row = 0; row < input.rows; ++row) {
    for (int column = 0; column < weights.rows; ++column) {
      const float* x = input.row(row);
      const float* w = weights.row(column);
      double sum = bias != nullptr ? bias->values[column] : 0;
      for (int i = 0; i < input.columns; ++i) sum += double{x[i]} * w[i];
      output.row(row)[column] = static_cast<float>(sum);
    }
  }
  return output;
}

inline Matrix apply_linear(Backend& backend, const Linear& linear, Matrix input, int outputs,
                           const LinearOptions& options = {}) {
  Matrix output{input.rows, outputs};
  backend.linear(linear, input.tensor(), output.tensor(), options);
  return output;
}

using KernelChoice = std::tuple<std::string, DType>;

// Runs a test with each instruction set that this machine has, in each dtype.
class KernelTest : public testing::TestWithParam<KernelChoice> {
 public:
  static auto choices() {
    return testing::Combine(testing::ValuesIn(cpu_instruction_sets()),
                            testing::Values(DType::kFloat32, DType::kBFloat16));
  }
  static std::string name(const testing::TestParamInfo<KernelChoice>& info) {
    return std::get<0>(info.param) + "_" + std::string(name_of(std::get<1>(info.param)));
  }

 protected:
  static DType dtype() { return std::get<1>(GetParam()); }
  static std::unique_ptr<Backend> make_backend(int threads = 2, CpuOptions options = {}) {
    options.threads = threads;
    options.dtype = dtype();
    options.instruction_set = std::get<0>(GetParam());
    return make_cpu_backend(options);
  }
  // Runs a gated, normalised layer on batches that start at `first_batch` rows and grow by `growth`.
  static Matrix gated_in_batches(const Matrix& gate, const Matrix& up, const Matrix& gains, Matrix x, int threads,
                                 int first_batch, int growth, const CpuOptions& options = {}) {
    const auto backend = make_backend(threads, options);
    const auto norm = backend->load_norm(gains.source(), {1e-6F});
    const auto linear = backend->load_linear({.weights = {gate.source(), up.source()}, .gated = true});
    Matrix output{x.rows, gate.rows};
    for (int row = 0, batch = first_batch; row < x.rows; row += batch, batch += growth) {
      const int count = std::min(batch, x.rows - row);
      backend->linear(*linear, x.tensor().slice_rows(row, count), output.tensor().slice_rows(row, count),
                      {.input_norm = norm.get()});
    }
    return output;
  }
  // Whether its instructions take bfloat16 on both sides.
  static bool rounds_activations() {
    const std::string& set = std::get<0>(GetParam());
    return set.find("bf16") != std::string::npos || set.starts_with("amx");
  }
  // Against a reference that has the rounded weights and cache.
  static double tolerance() { return dtype() == DType::kBFloat16 && rounds_activations() ? 8e-3 : 1e-5; }
};

}  // namespace estafet
