#include "cuda/weights.h"

#include <algorithm>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"
#include "base/types.h"

namespace estafet::cuda {

RowNorm form_of(const Norm* norm) { return norm != nullptr ? static_cast<const DeviceNorm*>(norm)->form : RowNorm{}; }

std::unique_ptr<Norm> WeightLoader::load_norm(const TensorSource& weight, const NormForm& form) {
  std::vector<float> gains = read_rounded(weight);
  for (float& gain : gains) gain = (gain + form.offset) * form.scale;
  auto norm = std::make_unique<DeviceNorm>();
  norm->gains = upload(gains);
  norm->form = {norm->gains.as<const float>(), form.epsilon, count_of(gains)};
  return norm;
}

std::unique_ptr<Values> WeightLoader::load_values(const TensorSource& source) {
  auto values = std::make_unique<DeviceValues>();
  values->values = upload(read_as_float32(source, 0, source.rows));
  return values;
}

std::unique_ptr<Rope> WeightLoader::load_rope(std::span<const float> inverse_frequencies, float scale) {
  auto rope = std::make_unique<DeviceRope>();
  rope->inverse_frequencies = upload(inverse_frequencies);
  rope->pairs = count_of(inverse_frequencies);
  rope->scale = scale;
  return rope;
}

Allocation WeightLoader::upload(std::span<const float> values) {
  Allocation memory(device_, MemoryKind::kDevice, values.size_bytes());
  copier_.upload(std::as_bytes(values), memory.as<std::byte>());
  return memory;
}

}  // namespace estafet::cuda
