#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "model/layers/layer.h"
#include "model/layers/residual/strands.h"

namespace estafet {

// What lies around the layers.
struct DecoderSpec {
  int vocabulary_size = 0;
  int hidden_size = 0;
  int layers = 0;
  NormForm norm;
  bool tied_embeddings = false;
  float embedding_scale = 1;
  float logit_scale = 1;
  std::string final_norm = "norm";  // empty if there is none
  std::optional<Strands> strands;   // each starts as the embedding
};

// All that config.json decides.
struct Blueprint {
  DecoderSpec spec;
  Plan<Layer> load_layer;
  // With strands: what makes the final norm's input of them. `loader` is at the text model.
  std::function<std::unique_ptr<Connection>(const Loader& loader)> load_exit;
};

// The usual layers: each block reads through input_layernorm or post_attention_layernorm, and its result is added to
// the residual, times `branch_scale`.
Blueprint pre_norm_decoder(const DecoderSpec& spec, const BlockPlans& plans, float branch_scale = 1);

// Each file families/NAME.cpp defines `std::vector<Family> NAME_families()`, and the build lists the files.
struct Family {
  std::string_view architecture;
  std::string_view model_type;
  // Throws an Error that names any setting that it does not implement.
  Blueprint (*describe)(const ModelConfig& config);
};

}  // namespace estafet
