#include "base/dtype.h"

#include <algorithm>

namespace estafet {

std::vector<float> read_as_float32(const TensorSource& source, int64_t first, int64_t count) {
  std::vector<float> values(count * source.columns);
  if (source.dtype == DType::kFloat32) {
    source.read_rows(first, count, values.data());
    return values;
  }
  std::vector<uint16_t> narrow(values.size());
  source.read_rows(first, count, narrow.data());
  std::ranges::transform(narrow, values.begin(),
                         source.dtype == DType::kBFloat16 ? bfloat16_to_float : float16_to_float);
  return values;
}

std::vector<uint16_t> read_as_bfloat16(const TensorSource& source, int64_t first, int64_t count) {
  std::vector<uint16_t> values(count * source.columns);
  if (source.dtype == DType::kBFloat16) {
    source.read_rows(first, count, values.data());
  } else {
    std::ranges::transform(read_as_float32(source, first, count), values.begin(), float_to_bfloat16);
  }
  return values;
}

std::vector<float> read_rounded(const TensorSource& source) {
  const std::vector<uint16_t> rounded = read_as_bfloat16(source, 0, source.rows);
  std::vector<float> values(rounded.size());
  std::ranges::transform(rounded, values.begin(), bfloat16_to_float);
  return values;
}

}  // namespace estafet
