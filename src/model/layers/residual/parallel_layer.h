#pragma once

#include <memory>

#include "model/layers/layer.h"

namespace estafet {

// residual += mixer(norm(residual)) + feed_forward(norm(residual))
std::unique_ptr<Layer> make_parallel_layer(std::unique_ptr<Norm> norm, Blocks blocks);

}  // namespace estafet
