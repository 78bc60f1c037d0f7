#pragma once

#include <memory>

#include "backend/backend.h"
#include "checkpoint/weights.h"
#include "model/decoder_spec.h"
#include "model/model.h"

namespace estafet {

std::unique_ptr<Model> load_decoder(const DecoderSpec& spec, Weights& weights, Backend& backend);

}  // namespace estafet
