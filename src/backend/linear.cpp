#include "backend/linear.h"

#include <algorithm>

#include "base/error.h"

namespace estafet {

LinearSource::Shape LinearSource::checked_shape(int longest_side) const {
  ESTAFET_CHECK(!gated || (weights.size() == 2 && weights[0].rows == weights[1].rows));
  ESTAFET_CHECK(biases.empty() || biases.size() == weights.size());
  const int64_t columns = weights.front().columns;
  int64_t rows = 0;
  for (const TensorSource& weight : weights) {
    ESTAFET_CHECK(weight.rows > 0 && weight.columns > 0 && weight.columns == columns);
    rows += weight.rows;
  }
  if (rows > longest_side || columns > longest_side) {
    fail(ErrorKind::kTooLarge, "a weight matrix of {} x {} is past the limit of {} a side: check config.json", rows,
         columns, longest_side);
  }
  return {static_cast<int>(columns), static_cast<int>(gated ? rows / 2 : rows)};
}

Quantization LinearSource::rounding_of(int index, Quantization asked) const {
  if (exact) return Quantization::kNone;
  if (asked == Quantization::kInt4 && std::ranges::count(sensitive, index) > 0) asked = Quantization::kInt8;
  const std::optional<QuantizedSource>& codes = weights[index].quantized;
  const bool narrow =
      codes && codes->kind != CodeKind::kFloat8 && codes->bits <= (asked == Quantization::kInt4 ? 4 : 8);
  return narrow ? Quantization::kNone : asked;
}

bool stored_alike(const TensorSource& first, const TensorSource& second) {
  if (!first.quantized || !second.quantized) return !first.quantized && !second.quantized;
  return first.quantized->form() == second.quantized->form() && first.quantized->same_order(*second.quantized);
}

}  // namespace estafet
