#pragma once

#include <map>

#include "model/family.h"
#include "model/layers/residual/ngram_embedding.h"

namespace estafet {

// By layer, for those that ple_layer_ids names. It counts from 1.
std::map<int, NgramSpec> read_ngram_layers(const Settings& settings, const DecoderSpec& spec);

}  // namespace estafet
