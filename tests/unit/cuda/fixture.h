#pragma once

#include <gmock/gmock.h>

#include <memory>

#include "backend/cpu/cpu_backend.h"
#include "cuda/check/trial.h"
#include "cuda/gpu_backend.h"

// These tests run on whichever platform is linked: the emulator, or a GPU. The CPU's backend is their reference.
namespace estafet::cuda {

// What rounding to bfloat16 in different places gives.
inline constexpr double kRounding = 0.01;

inline std::unique_ptr<Backend> reference_backend(DType dtype = DType::kBFloat16) {
  return make_cpu_backend({.threads = 1, .dtype = dtype});
}

inline Tensor filled(Backend& backend, int slot, int rows, std::span<const float> values) {
  const Tensor tensor = backend.buffer(slot, rows, count_of(values) / rows, DType::kFloat32);
  backend.upload(values.data(), tensor);
  return tensor;
}

inline std::vector<float> values_of(Backend& backend, Tensor tensor) {
  std::vector<float> values(size_t{1} * tensor.rows * tensor.columns);
  backend.download(tensor, values.data());
  return values;
}

}  // namespace estafet::cuda
