#pragma once

#include <memory>
#include <span>

#include "backend/backend.h"
#include "cuda/matrix_loader.h"

namespace estafet::cuda {

struct DeviceNorm final : Norm {
  Allocation gains;
  RowNorm form;
};

struct DeviceRope final : Rope {
  Allocation inverse_frequencies;
  int pairs = 0;
  float scale = 1;
};

struct DeviceValues final : Values {
  Allocation values;
};

// No norm if `norm` is null.
RowNorm form_of(const Norm* norm);

// Null if `values` is.
inline Global<const float> floats_of(const Values* values) {
  return values != nullptr ? static_cast<const DeviceValues*>(values)->values.as<const float>() : Global<const float>{};
}

class WeightLoader {
 public:
  WeightLoader(std::shared_ptr<Device> device, HostCopier& copier, int threads, Quantization quantization)
      : device_(std::move(device)), copier_(copier), matrices_(device_, copier, threads, quantization) {}

  std::unique_ptr<Linear> load_linear(const LinearSource& source) { return matrices_.load(source); }
  std::unique_ptr<Norm> load_norm(const TensorSource& weight, const NormForm& form);
  std::unique_ptr<Values> load_values(const TensorSource& source);
  std::unique_ptr<Rope> load_rope(std::span<const float> inverse_frequencies, float scale);

  const MatrixLoader& matrices() const { return matrices_; }

 private:
  Allocation upload(std::span<const float> values);

  std::shared_ptr<Device> device_;
  HostCopier& copier_;
  MatrixLoader matrices_;
};

}  // namespace estafet::cuda
