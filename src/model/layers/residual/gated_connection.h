#pragma once

#include <memory>

#include "model/layers/residual/strands.h"

// Gated connections: a block reads the mean of the normalised strands, after a low-rank projection of them has gated
// each element. Every rank does all of it.

namespace estafet {

struct GatedConnectionSpec {
  Strands strands;
  int rank = 0;
  NormForm norm;
};

Plan<Layer> plan_gated_layer(const GatedConnectionSpec& spec, const BlockPlans& plans);
// `loader` is at the text model.
std::unique_ptr<Connection> load_gated_head(const Loader& loader, const GatedConnectionSpec& spec);

}  // namespace estafet
