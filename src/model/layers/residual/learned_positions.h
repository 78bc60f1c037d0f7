#pragma once

#include <memory>
#include <string>

#include "model/layers/layer.h"

namespace estafet {

// Adds a row of the table `name` to each token's embedding, by its position. Every tensor rank holds all of it.
std::unique_ptr<ResidualEntry> load_learned_positions(const Loader& loader, const std::string& name, int positions,
                                                      int hidden_size);

}  // namespace estafet
