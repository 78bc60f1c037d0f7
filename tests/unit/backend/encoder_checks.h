#pragma once

#include <array>
#include <numbers>

#include "backend/encoder_ops.h"
#include "backend/fixture.h"

// What the operations for encoders must give on every device.
namespace estafet {

class EncoderChecks {
 public:
  EncoderChecks(Backend& backend, double tolerance) : backend_(backend), tolerance_(tolerance) {
    backend_.plan(batch_);
  }

  // `lengths` has three segments.
  void attention(const SegmentAttention& shape, std::array<int, 3> lengths) {
    const std::array<Range, 3> segments{{{0, lengths[0]},
                                         {lengths[0], lengths[0] + lengths[1]},
                                         {lengths[0] + lengths[1], lengths[0] + lengths[1] + lengths[2]}}};
    const int width = shape.heads * shape.head_size;
    const Matrix fused = Matrix::random(segments[2].end, 3 * width, shape.head_size, 2);
    const Matrix together = attended(shape, segments, fused);
    EXPECT_TRUE(close_to(together, reference_attention(shape, segments, fused), tolerance_)) << shape.head_size;
    const Range middle = segments[1];
    const Matrix alone = attended(shape, std::array{Range{0, middle.size()}}, rows_of(fused, middle));
    EXPECT_TRUE(same_bits(alone, rows_of(together, middle))) << shape.head_size;
  }

  void rotation() {
    constexpr int kSize = 24;
    constexpr int kPairs = 10;
    const Matrix turns = Matrix::random(5, 2 * kPairs, 1);
    const Matrix heads = Matrix::random(5, 3 * kSize, 2);
    Matrix expected = heads;
    for (int i = 0; i < heads.rows * 3 * kPairs; ++i) {
      const float* turn = turns.row(i / (3 * kPairs)) + i % kPairs;
      const int at = i / kPairs * kSize + i % kPairs;
      expected.values[at] = heads.values[at] * turn[0] - heads.values[at + kPairs] * turn[kPairs];
      expected.values[at + kPairs] = heads.values[at + kPairs] * turn[0] + heads.values[at] * turn[kPairs];
    }
    const Tensor turned = uploaded(0, heads);
    backend_.encoder().rotate(kSize, uploaded(1, turns), turned);
    EXPECT_TRUE(close_to(downloaded(turned), expected, 1e-6));
  }

  void tables_and_means() {
    const Matrix table = Matrix::random(3, 150, 1);
    const Matrix input = Matrix::random(4, 150, 2);
    const std::array indices{2, 0, 2, 1};
    Matrix expected{2, 150};
    for (int i = 0; i < 4 * 150; ++i) {
      const float sum = input.values[i] + table.row(indices[i / 150])[i % 150];
      expected.row(i < 150 ? 0 : 1)[i % 150] += i < 150 ? sum : sum / 3;
    }
    const Tensor hidden = uploaded(0, input);
    const Tensor means = backend_.buffer(1, 2, 150, DType::kFloat32);
    const auto values = backend_.load_values(table.source());
    backend_.encoder().add_rows(*values, indices, hidden);
    backend_.encoder().average(std::array{Range{0, 1}, Range{1, 4}}, hidden, means);
    EXPECT_TRUE(close_to(downloaded(means), expected, 1e-6));
  }

  // Every input is exact in bfloat16, so only the curve is measured. Its tanh form is off by 4e-4.
  void exact_gelu() {
    Matrix identity{16, 16};
    for (int i = 0; i < 16; ++i) identity.row(i)[i] = 1;
    Matrix input{16, 16};
    for (int i = 0; i < 256; ++i) input.values[i] = static_cast<float>(i - 128) / 16;
    for (const bool gated : {false, true}) {
      Matrix expected = input;
      for (float& x : expected.values) {
        x = static_cast<float>(0.5 * x * std::erfc(-x / std::numbers::sqrt2) * (gated ? x : 1));
      }
      const auto linear = backend_.load_linear({.weights = std::vector(gated ? 2 : 1, identity.source()),
                                                .gated = gated,
                                                .gating = kExactGeluGating,
                                                .activation = gated ? Activation::kNone : Activation::kSmooth});
      const Tensor output = backend_.buffer(1, 16, 16, DType::kFloat32);
      backend_.linear(*linear, uploaded(0, input), output, {});
      EXPECT_TRUE(close_to(downloaded(output), expected, 2e-6));
    }
  }

 private:
  static Matrix rows_of(const Matrix& all, Range rows) {
    return {rows.size(), all.columns, {all.row(rows.begin), all.row(rows.end)}};
  }

  static Matrix reference_attention(const SegmentAttention& shape, std::span<const Range> segments,
                                    const Matrix& fused) {
    const int size = shape.head_size;
    Matrix output{fused.rows, fused.columns / 3};
    for (const Range segment : segments) {
      for (int task = 0; task < segment.size() * shape.heads; ++task) {
        const int row = segment.begin + task / shape.heads;
        const int column = task % shape.heads * size;
        const float* query = fused.row(row) + column;
        float* result = output.row(row) + column;
        double total = 0;
        std::array<double, kLargestSegmentHead> sums{};
        double* sum = sums.data();
        for (int other = segment.begin; other < segment.end; ++other) {
          if (shape.reach > 0 && std::abs(other - row) > shape.reach) continue;
          const float* key = fused.row(other) + output.columns + column;
          double score = 0;
          for (int i = 0; i < size; ++i) score += double{query[i]} * key[i];
          const double weight = std::exp(score * shape.scale);
          total += weight;
          for (int i = 0; i < size; ++i) sum[i] += weight * key[output.columns + i];
        }
        for (int i = 0; i < size; ++i) result[i] = static_cast<float>(sum[i] / total);
      }
    }
    return output;
  }

  Matrix attended(const SegmentAttention& shape, std::span<const Range> segments, const Matrix& fused) {
    const int width = fused.columns / 3;
    const Tensor input = uploaded(0, fused);
    const Tensor output = backend_.buffer(1, fused.rows, width, DType::kFloat32);
    backend_.encoder().attend(shape, segments, input.slice_columns(0, width), input.slice_columns(width, width),
                              input.slice_columns(2 * width, width), output);
    return downloaded(output);
  }

  Tensor uploaded(int slot, const Matrix& matrix) {
    const Tensor tensor = backend_.buffer(slot, matrix.rows, matrix.columns, DType::kFloat32);
    backend_.upload(matrix.values.data(), tensor);
    return tensor;
  }

  Matrix downloaded(Tensor tensor) {
    Matrix matrix{tensor.rows, tensor.columns};
    backend_.download(tensor, matrix.values.data());
    return matrix;
  }

  Backend& backend_;
  double tolerance_;
  Batch batch_;
};

}  // namespace estafet
