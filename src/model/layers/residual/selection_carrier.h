#pragma once

#include <memory>

#include "model/layers/layer.h"

namespace estafet {

// Runs `layer` on the first `hidden_size` columns of the residual, and makes the rest its Pass::shared_selection(). So
// a selection crosses pipeline stages, and narrows to the output rows, with the residual.
std::unique_ptr<Layer> carry_selection(std::unique_ptr<Layer> layer, int hidden_size);

}  // namespace estafet
