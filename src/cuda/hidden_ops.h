#pragma once

#include <vector>

#include "backend/backend.h"
#include "backend/cache_parts.h"
#include "backend/hidden_ops.h"
#include "cuda/device_cache.h"

namespace estafet::cuda {

// Copies hidden states between the cache and a buffer of bfloat16, which the backend's scale() converts.
class GpuHiddenOps final : public HiddenOps {
 public:
  GpuHiddenOps(Backend& backend, CommandQueue& queue) : backend_(backend), queue_(queue) {}

  // `cache` is null if none has been allocated.
  void start_step(const Batch& batch, const DeviceCache* cache) {
    batch_ = &batch;
    cache_ = cache;
  }

  Part cache_part(const HiddenPart& part) const override { return hidden_part(part, DType::kBFloat16); }
  void write(const HiddenPart& part, Tensor states) override;
  void read_previous(const HiddenPart& part, Tensor output) override;

 private:
  Tensor rounded_like(Tensor states);
  // To each row of `rounded`, from the cell of the token `back` positions earlier.
  std::vector<DeviceRun> runs_from_cache(const HiddenPart& part, int back, Tensor rounded) const;

  Backend& backend_;
  CommandQueue& queue_;
  const Batch* batch_ = nullptr;
  const DeviceCache* cache_ = nullptr;
  Allocation rounded_;
};

}  // namespace estafet::cuda
