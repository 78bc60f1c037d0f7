#pragma once

#include <memory>
#include <string>

#include "model/layers/layer.h"
#include "model/layers/loader.h"

namespace estafet {

struct MlpSpec {
  int hidden_size = 0;
  int size = 0;
  bool bias = false;
  Gating gating;
  std::string gate = "gate_proj";
  std::string up = "up_proj";  // empty if `gate` has the rows of both, the gate's first
  std::string down = "down_proj";
};

// down(gating(gate(x), up(x))). `loader` is at the block.
std::unique_ptr<FeedForward> load_gated_mlp(const Loader& loader, const MlpSpec& spec);

}  // namespace estafet
