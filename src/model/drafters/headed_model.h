#pragma once

#include <memory>

#include "model/decoder_weights.h"
#include "model/drafters/head_network.h"
#include "model/model.h"

namespace estafet {

// A model whose own weights have been loaded or surveyed with `record`. A load needs DecoderSpec::last_stage_embeds.
struct LoadedDecoder {
  const ModelConfig& config;
  const Family& family;
  const DecoderSpec& spec;
  const LoadRecord& record;
  DecoderWeights weights;
};

// Throws unless the head can draft for the model, and returns the head's own cost. It reads no weights.
ModelCost check_head(const HeadSource& source, const LoadedDecoder& decoder);

// The last stage holds the head, and its tensor ranks divide it. They divide its experts too, also where the model's
// are spread over replicas, so that each replica drafts at its own pace.
std::unique_ptr<Model> make_headed_model(const HeadSource& source, LoadedDecoder decoder, Backend& backend,
                                         const Peers& peers);

}  // namespace estafet
