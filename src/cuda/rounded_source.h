#pragma once

#include <cstdint>
#include <span>

#include "backend/cpu/kernels/group_format.h"
#include "backend/linear.h"
#include "base/dtype.h"

namespace estafet::cuda {

// The codes that the CPU gives `source` for --quantization, so that both devices hold one model. Their groups are
// mixed, and the columns are padded to whole groups. Only the codes can be read, and only while `feedback` lives.
TensorSource rounded_source(const TensorSource& source, Quantization quantization,
                            std::span<const cpu::GroupFeedback> feedback);

// For Coding::mix_signs.
uint64_t mix_sign_bits();

}  // namespace estafet::cuda
