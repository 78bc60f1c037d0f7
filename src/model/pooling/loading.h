#pragma once

#include <memory>
#include <string>

#include "model/pooling/plan.h"
#include "model/pooling/pooling_model.h"
#include "model/registry.h"

namespace estafet {

// As check_model_config(). It sets an encoder's context_length to the most tokens that it has positions for.
ModelSummary check_pooling_config(const PoolingPlan& plan, ModelConfig& config, const Capabilities& device);

struct LoadedPoolingModel {
  std::unique_ptr<PoolingModel> model;
  std::string identity;  // a digest, in hex, of the weights and of the settings that shape its vectors
};

// The plan's label_tokens must be known. `backend` must outlive the model, and `weights` need not.
LoadedPoolingModel load_pooling_model(const PoolingPlan& plan, const ModelConfig& config, int block_size,
                                      Weights& weights, Backend& backend);

}  // namespace estafet
