#pragma once

#include <memory>

#include "backend/hyper_ops.h"
#include "model/layers/residual/strands.h"

// Manifold-constrained hyper-connections: each token weighs and mixes the strands by a projection of them all.

namespace estafet {

struct HyperSpec {
  Strands strands;
  HyperForm form;
  NormForm norm;
};

Plan<Layer> plan_hyper_layer(const HyperSpec& spec, const BlockPlans& plans);
// `loader` is at the text model.
std::unique_ptr<Connection> load_hyper_head(const Loader& loader, const HyperSpec& spec);

}  // namespace estafet
