#pragma once

#include <span>

#include "backend/cpu/machine/machine.h"
#include "backend/encoder_ops.h"

namespace estafet::cpu {

// As EncoderOps::attend().
void attend_segments(Machine& machine, Scratch& scratch, const SegmentAttention& attention,
                     std::span<const Range> segments, Tensor queries, Tensor keys, Tensor values, Tensor output);

}  // namespace estafet::cpu
