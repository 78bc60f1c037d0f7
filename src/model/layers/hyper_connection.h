#pragma once

#include <memory>

#include "backend/stream_ops.h"
#include "checkpoint/settings.h"
#include "model/layers/streams.h"

// Manifold-constrained hyper-connections: each token weighs and mixes the streams by a projection of them all.

namespace estafet {

struct HyperSpec {
  Streams streams;
  HyperForm form;
  NormForm norm;
};

// From the keys that start with hc_.
HyperSpec read_hyper_connections(const Settings& settings, int hidden_size, const NormForm& norm);

// `loader` is at the layer.
std::unique_ptr<Layer> load_hyper_layer(const Loader& loader, const HyperSpec& spec, std::unique_ptr<Mixer> mixer,
                                        std::unique_ptr<FeedForward> feed_forward);
// `loader` is at the text model.
std::unique_ptr<Connection> load_hyper_head(const Loader& loader, const HyperSpec& spec);

}  // namespace estafet
