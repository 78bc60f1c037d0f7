#pragma once

#include <vector>

#include "backend/cpu/kernels/group_format.h"
#include "backend/linear.h"
#include "base/thread_pool.h"

namespace estafet::cpu {

// For each group of a matrix, the feedback that steers its rounding errors away from the inputs that seem large.
// Empty unless `rounding` is to 4 bits and there are clues.
std::vector<GroupFeedback> plan_error_feedback(const InputClues& clues, Quantization rounding, int inputs,
                                               ThreadPool& pool);

}  // namespace estafet::cpu
