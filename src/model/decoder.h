#pragma once

#include <memory>

#include "model/decoder_weights.h"
#include "model/model.h"

namespace estafet {

std::unique_ptr<Model> make_decoder(const DecoderSpec& spec, DecoderWeights weights, Backend& backend,
                                    const Sharding& sharding, const Peers& peers);

}  // namespace estafet
