#pragma once

#include "backend/encoder_ops.h"
#include "cuda/elementwise.h"
#include "cuda/head_pass.h"

namespace estafet::cuda {

class GpuEncoderOps final : public EncoderOps {
 public:
  GpuEncoderOps(CommandQueue& queue, HeadPass& heads, Elementwise& elementwise)
      : queue_(queue), heads_(heads), elementwise_(elementwise) {}

  void attend(const SegmentAttention& attention, std::span<const Range> segments, Tensor queries, Tensor keys,
              Tensor values, Tensor output) override;
  void rotate(int head_size, Tensor turns, Tensor heads) override;
  void add_rows(const Values& table, std::span<const int> indices, Tensor hidden) override;
  void average(std::span<const Range> segments, Tensor input, Tensor output) override;

 private:
  CommandQueue& queue_;
  HeadPass& heads_;
  Elementwise& elementwise_;
};

}  // namespace estafet::cuda
