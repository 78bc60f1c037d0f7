#pragma once

#include "backend/recurrent_ops.h"
#include "cuda/kernels/mixers/recurrent_arguments.h"
#include "cuda/mixers/context.h"

namespace estafet::cuda {

class GpuRecurrentOps final : public RecurrentOps {
 public:
  explicit GpuRecurrentOps(const MixerContext& context) : context_(context) {}

  void convolve(const Convolution& convolution, const Values& taps, const Values* bias, Tensor input,
                Tensor output) override;
  void delta_rule(const Recurrence& recurrence, const Decay& decay, const RecurrenceInput& input, Tensor strengths,
                  Tensor output) override;
  void scan(const Recurrence& recurrence, const Decay& decay, const RecurrenceInput& input, const Values& skips,
            Tensor output) override;
  void gate(GateKind kind, Tensor gates, Tensor values) override;

 private:
  RecurArguments describe(const Recurrence& recurrence, const Decay& decay, const RecurrenceInput& input,
                          Tensor output) const;
  void launch(const RecurArguments& arguments) const;

  MixerContext context_;
};

}  // namespace estafet::cuda
