#pragma once

#include "cuda/head_pass.h"
#include "cuda/kernels/elementwise.h"

namespace estafet::cuda {

struct DeviceLayerNorm final : Norm {
  std::unique_ptr<Norm> gains;
  std::unique_ptr<Norm> biases;  // null, or as the gains of a norm
};

// The operations on rows that only some dense families have. Backend describes them.
class Elementwise {
 public:
  Elementwise(CommandQueue& queue, const StepPlan& plan, HeadPass& heads) : queue_(queue), plan_(plan), heads_(heads) {}

  void normalize(const DeviceLayerNorm& norm, Tensor input, Tensor output);
  // In the form that a product reads. It lasts until the next call.
  Tensor normalized(const DeviceLayerNorm& norm, Tensor input);

  void softcap(float cap, Tensor values) { change(values, {.change = Change::kSoftcap, .amount = cap}); }
  void multiply(Tensor factors, Tensor values);
  // Adds to each row the row of `table` that its index names, or the last one.
  void add_rows(const Values& table, Global<const int32_t> indices, Tensor hidden);
  void apply_temperature(const Temperature& temperature, Rows rows, Tensor heads);

 private:
  void change(Tensor values, ChangeArguments arguments);

  CommandQueue& queue_;
  const StepPlan& plan_;
  HeadPass& heads_;
  Allocation normalized_;
};

}  // namespace estafet::cuda
