#pragma once

#include <memory>
#include <vector>

#include "model/family.h"

namespace estafet {

// A rank's weights. Those of other stages are null, and so are all of them after a survey.
struct DecoderWeights {
  std::shared_ptr<Linear> embedding;
  std::unique_ptr<ResidualEntry> entry;  // in few families
  std::vector<std::unique_ptr<Layer>> layers;
  std::unique_ptr<Connection> exit;  // only with strands
  std::unique_ptr<Norm> final_norm;
  std::shared_ptr<Linear> head;  // the embedding, if they are tied
  std::shared_ptr<const AdapterSites> adapter_sites;
};

// In both functions `loader` is at the checkpoint's root.

DecoderWeights load_decoder_weights(const Blueprint& blueprint, const Loader& loader);
// Call it after the load. A tensor that nothing has read means that the configuration is of another model.
void check_all_tensors_used(const ModelConfig& config, const DecoderSpec& spec, const Weights& weights,
                            const Loader& loader);

}  // namespace estafet
