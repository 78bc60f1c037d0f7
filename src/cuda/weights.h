#pragma once

#include <memory>
#include <span>

#include "backend/backend.h"
#include "base/thread_pool.h"
#include "cuda/host_copier.h"

namespace estafet::cuda {

// Row-major bfloat16, which CUTLASS reads too. A gated one alternates kGateRun rows of each of its two parts.
struct DeviceLinear final : Linear {
  Allocation memory;
  Allocation biases;  // if there are any, one for each of `rows` rounded up to kMmaRows
  Matrix matrix;
  int rows = 0;
  int inputs = 0;
  int outputs = 0;
  bool gated = false;
  GateForm gate;
};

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
  WeightLoader(std::shared_ptr<Device> device, HostCopier& copier, int threads)
      : device_(std::move(device)), copier_(copier), pool_(threads) {}

  std::unique_ptr<Linear> load_linear(const LinearSource& source);
  std::unique_ptr<Norm> load_norm(const TensorSource& weight, const NormForm& form);
  std::unique_ptr<Values> load_values(const TensorSource& source);
  std::unique_ptr<Rope> load_rope(std::span<const float> inverse_frequencies, float scale);

  int64_t loaded_bytes() const { return loaded_bytes_; }
  // The most that a token brings to one product, and the most that any product makes of it.
  int widest_input() const { return widest_input_; }
  int widest_output() const { return widest_output_; }

 private:
  Allocation upload(std::span<const float> values);
  // `first_row` is where a plain matrix's rows go, or kGateRun for the up part.
  void upload_rows(const TensorSource& source, int first_row, const DeviceLinear& linear);

  std::shared_ptr<Device> device_;
  HostCopier& copier_;
  ThreadPool pool_;
  int64_t loaded_bytes_ = 0;
  int widest_input_ = 0;
  int widest_output_ = 0;
};

}  // namespace estafet::cuda
