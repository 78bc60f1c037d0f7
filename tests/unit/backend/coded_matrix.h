#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <numeric>
#include <vector>

#include "backend/fixture.h"

namespace estafet {

// A matrix that arrives quantised, with random codes and factors that use all the bits of their types.
struct CodedMatrix {
  CodedMatrix(const QuantizedForm& codes_form, int rows, int columns)
      : form(codes_form), values{rows, columns}, counter_(mix64(rows * 100 + form.bits)) {
    const int weights = rows * columns;
    const int exponent = form.kind == CodeKind::kTable || form.kind == CodeKind::kFloat8 ? -10 : -2 - form.bits;
    for (int i = 0; i < weights; ++i) {
      int code = draw(form.bits) - (form.kind == CodeKind::kSigned ? 1 << (form.bits - 1) : 0);
      if (form.kind == CodeKind::kFloat8 && code % 128 == 127) code = 0;
      codes.push_back(static_cast<uint8_t>(code));
      if (i % form.group_size == 0) {
        scales.push_back(factor(form.factor_type, exponent));
        offsets.push_back(form.kind == CodeKind::kOffset ? factor(form.factor_type, -3)
                                                         : static_cast<float>(draw(form.bits)));
      }
      if (form.block_size > 0 && i % form.block_size == 0) {
        scale_units.push_back(factor(form.unit_type, std::max(exponent - 7, -13)));
        offset_units.push_back(factor(form.unit_type, -10));
      }
    }
    decode();
  }

  // Sets `values` from the rest.
  void decode() {
    for (size_t i = 0; i < codes.size(); ++i) {
      const size_t place = i % values.columns;
      values.values[i - place + (order.empty() ? place : order[place])] = value_at(i);
    }
  }

  // Within each `span` columns, place i comes to hold column i * step.
  void reorder(int step, int span = 0) {
    if (span == 0) span = values.columns;
    order.resize(values.columns);
    for (int i = 0; i < values.columns; ++i) order[i] = i / span * span + i * step % span;
    decode();
  }

  TensorSource source() const {
    TensorSource source = values.source();
    QuantizedSource& coded = source.quantized.emplace(QuantizedSource{form});
    if (!order.empty()) coded.order = std::make_shared<const std::vector<int32_t>>(order);
    coded.read_rows = [this](int64_t first, int64_t count, const QuantizedRows& rows) {
      const auto copy = [&](const auto& all, int size, auto* to) {
        if (to != nullptr) std::copy_n(&all[first * values.columns / size], count * values.columns / size, to);
      };
      copy(codes, 1, rows.codes);
      copy(scales, form.group_size, rows.scales);
      copy(offsets, form.group_size, rows.offsets);
      copy(scale_units, form.block_size, rows.scale_units);
      copy(offset_units, form.block_size, rows.offset_units);
    };
    return source;
  }

  QuantizedForm form;
  Matrix values;
  std::vector<uint8_t> codes;
  std::vector<float> scales;
  std::vector<float> offsets;
  std::vector<float> scale_units;
  std::vector<float> offset_units;
  std::vector<int32_t> order;

 private:
  int draw(int bits) { return static_cast<int>(mix64(++counter_) >> (64 - bits)); }

  // A float lies below 2^exponent.
  float factor(FactorType type, int exponent) {
    if (type == FactorType::kFloat8) return float8_to_float(draw(7) % 127);
    if (type == FactorType::kExponent) return std::ldexp(1.0F, exponent - draw(2));
    if (type == FactorType::kInt8) return static_cast<float>(draw(8) - 128);
    if (type == FactorType::kUint4) return static_cast<float>(draw(4));
    const int bits = type == FactorType::kFloat32 ? 20 : type == FactorType::kFloat16 ? 11 : 8;
    const auto mantissa = static_cast<float>(draw(bits));
    return std::ldexp(draw(2) == 0 ? -mantissa : mantissa, exponent - bits);
  }

  float value_at(size_t i) const {
    constexpr std::array kE2M1{0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
    const float scale = scales[i / form.group_size] * (form.block_size > 0 ? scale_units[i / form.block_size] : 1);
    const float offset = offsets[i / form.group_size];
    const uint8_t code = codes[i];
    if (form.kind == CodeKind::kSigned) return scale * static_cast<float>(static_cast<int8_t>(code));
    if (form.kind == CodeKind::kZeroPoint) return scale * (static_cast<float>(code) - offset);
    if (form.kind == CodeKind::kTable) return scale * static_cast<float>(form.levels[code]);
    if (form.kind == CodeKind::kFloat4) return scale * (code < 8 ? kE2M1[code] : -kE2M1[code - 8]);
    if (form.kind == CodeKind::kFloat8) return scale * float8_to_float(code);
    return scale * static_cast<float>(code) + offset * (form.block_size > 0 ? offset_units[i / form.block_size] : 1);
  }

  uint64_t counter_;
};

// Inputs that rounding to 8 bits leaves as they are: small integers, with 127 in every block, times a power of two.
inline Matrix whole_inputs(int rows, int columns) {
  Matrix x = Matrix::random(rows, columns, 9, 127);
  for (int row = 0; row < rows; ++row) {
    for (int i = 0; i < columns; ++i) {
      x.row(row)[i] = std::ldexp(i % 16 == 0 ? -127 : std::round(x.row(row)[i]), -7 - (row + i / 64) % 3);
    }
  }
  return x;
}

inline Matrix stored_values(Backend& backend, const Linear& linear, int outputs, int inputs) {
  Batch batch{.tokens = std::vector<TokenId>(outputs), .entries = {{.count = outputs}}};
  std::iota(batch.tokens.begin(), batch.tokens.end(), 0);
  backend.plan(batch);
  Matrix values{outputs, inputs};
  backend.embed(linear, {0, outputs}, values.tensor());
  return values;
}

}  // namespace estafet
