#pragma once

#include <memory>
#include <string>

#include "backend/capabilities.h"
#include "checkpoint/config.h"
#include "checkpoint/weights.h"
#include "model/cost.h"
#include "model/model.h"
#include "model/parallel.h"

namespace estafet {

class Backend;
struct HeadSource;

struct ModelSummary {
  std::string architecture;
  int vocabulary_size = 0;
  int layers = 0;
  ModelCost cost;
  int block_multiple = 1;  // of tokens in a cache page, for it to hold whole pooled rows
  float logit_scale = 1;
  int64_t drafter_parameters = 0;  // of a drafting head, which `cost` leaves out
};

// Throws an Error that names an architecture that Estafet does not run, and the nearest that it does.
void check_architecture(const Settings& settings);

// Throws an Error that names the architecture or the setting that Estafet cannot run, what `sharding` does not
// divide, or a size past a limit of `device`. Needs no weights. The cost is of the whole model only without sharding.
ModelSummary check_model_config(const ModelConfig& config, const Sharding& sharding = {},
                                const Capabilities* device = nullptr, const HeadSource* head = nullptr);

// Throws an Error that names a tensor that is missing, misshapen or left over. Reads no values.
void check_model_tensors(const ModelConfig& config, Weights& weights);

struct LoadedModel {
  std::unique_ptr<Model> model;
  // A digest, in hex, of the weights and of the settings that shape the KV cache's values. File names, sharding and
  // the spelling of the configuration do not change it.
  std::string identity;
  bool has_unused_head = false;  // the checkpoint has an MTP head, and no head was asked for
  std::string tower_identity;    // empty unless the model has been given an image encoder
};

// `backend` must outlive the model. `weights` need not. A `head` does not change the identity.
LoadedModel load_model(const ModelConfig& config, Weights& weights, Backend& backend, const Sharding& sharding = {},
                       const Peers& peers = {}, const HeadSource* head = nullptr);

}  // namespace estafet
