#pragma once

#include <vector>

#include "backend/backend.h"

namespace estafet::cuda {

// Runs a gated linear, a fused one with biases and one with an activation, on the first `sequences` of three: one of
// the base model, and two with adapters of different ranks. It gives their results row after row, and a row is the
// same however many sequences there are.
std::vector<float> run_adapter_trial(Backend& backend, int sequences);

}  // namespace estafet::cuda
