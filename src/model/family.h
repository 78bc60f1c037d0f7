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

// Where a family's checkpoints keep their tensors, if not in the usual places.
struct TensorNames {
  std::string body = "model";  // the text model. Multimodal checkpoints have other names for it, and some have none
  std::string embedding = "embed_tokens";
  std::string layers = "layers";
};

// The last layers have no cache of their own, and attend to that of earlier ones.
struct SharedKv {
  int first_lender = 0;
  int first_borrower = 0;
};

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
  float logit_softcap = 0;          // 0 is none
  bool stored_head_unties = false;  // a checkpoint with a head of its own uses it, whatever `tied_embeddings` says
  int entry_columns = 0;            // behind the hidden state, for the entry or a layer to fill. Not with strands
  std::optional<SharedKv> shared_kv;
  TensorNames names;
  std::vector<std::string> spare_tensors;  // pieces of the names of stored tensors that the model has no use for
  bool last_stage_embeds = false;          // it holds the embedding too, for a drafting head
};

// All that config.json decides.
struct Blueprint {
  DecoderSpec spec;
  Plan<Layer> load_layer;
  // With strands: what makes the final norm's input of them. `loader` is at the text model.
  std::function<std::unique_ptr<Connection>(const Loader& loader)> load_exit;
  // May be empty. `loader` is at the text model.
  std::function<std::unique_ptr<ResidualEntry>(const Loader& loader)> load_entry;
};

// The usual layers: each block reads through input_layernorm or post_attention_layernorm, and its result is added to
// the residual, times `branch_scale`.
Blueprint pre_norm_decoder(const DecoderSpec& spec, const BlockPlans& plans, float branch_scale = 1);

// The norms before and after each block of a layer. An empty name is no norm.
struct NormNames {
  std::string_view before_mixer;
  std::string_view after_mixer;
  std::string_view before_feed_forward;
  std::string_view after_feed_forward;
};

// The same with other norms.
Blueprint decoder_with_norms(const DecoderSpec& spec, const BlockPlans& plans, const NormNames& names);

// Each file families/NAME.cpp defines `std::vector<Family> NAME_families()`, and the build lists the files.
struct Family {
  std::string_view architecture;
  std::string_view model_type;
  // Throws an Error that names any setting that it does not implement.
  Blueprint (*describe)(const ModelConfig& config);
  std::string_view saved_as;  // another architecture that save_pretrained writes beside this model_type
};

}  // namespace estafet
