#pragma once

#include <memory>

#include "model/layers/layer.h"

namespace estafet {

// Runs `inner`, and then multiplies the hidden state, which is the start of the residual.
std::unique_ptr<Layer> make_scaled_layer(std::unique_ptr<Layer> inner, int hidden_size, float factor);

}  // namespace estafet
