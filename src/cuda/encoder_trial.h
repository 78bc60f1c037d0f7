#pragma once

#include <vector>

#include "backend/backend.h"

namespace estafet::cuda {

// For the start-up check: rotation, attention within two segments, and their means.
std::vector<float> run_encoder_trial(Backend& backend);

}  // namespace estafet::cuda
