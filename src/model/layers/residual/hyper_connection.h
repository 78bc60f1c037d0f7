#pragma once

#include <memory>

#include "backend/stream_ops.h"
#include "model/layers/residual/streams.h"

// Manifold-constrained hyper-connections: each token weighs and mixes the streams by a projection of them all.

namespace estafet {

struct HyperSpec {
  Streams streams;
  HyperForm form;
  NormForm norm;
};

Plan<Layer> plan_hyper_layer(const HyperSpec& spec, const BlockPlans& plans);
// `loader` is at the text model.
std::unique_ptr<Connection> load_hyper_head(const Loader& loader, const HyperSpec& spec);

}  // namespace estafet
