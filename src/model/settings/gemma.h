#pragma once

#include <initializer_list>
#include <string_view>

#include "model/family.h"
#include "model/layers/feed_forward/mlp.h"

// What the generations of Gemma share.

namespace estafet {

// `implemented` is as for read_decoder_spec().
DecoderSpec read_gemma_spec(const Settings& settings, std::initializer_list<std::string_view> implemented = {});
MlpSpec read_gemma_mlp(const Settings& settings, const DecoderSpec& spec);
// Of the scores: query_pre_attn_scalar.
float read_gemma_scale(const Settings& settings);

// Each block has a norm before it and one after it.
Blueprint gemma_decoder(const DecoderSpec& spec, const BlockPlans& plans);

}  // namespace estafet
