#pragma once

#include <memory>
#include <string>
#include <vector>

#include "model/family.h"
#include "model/model.h"

namespace estafet {

// A rank's weights. Those of other stages are null, and so are all of them after a survey.
struct DecoderWeights {
  std::shared_ptr<Linear> embedding;
  std::vector<std::unique_ptr<Layer>> layers;
  std::unique_ptr<Connection> exit;  // only with streams
  std::unique_ptr<Norm> final_norm;
  std::shared_ptr<Linear> head;  // the embedding, if they are tied
};

// `loader` is at the checkpoint's root. A multimodal checkpoint keeps its text model under another name than "model",
// and DeepSeek-V4 under none.
std::string find_text_model(const Loader& loader);
DecoderWeights load_decoder_weights(const Blueprint& blueprint, const Loader& loader);

std::unique_ptr<Model> make_decoder(const DecoderSpec& spec, DecoderWeights weights, Backend& backend,
                                    const Sharding& sharding, const Peers& peers);

}  // namespace estafet
