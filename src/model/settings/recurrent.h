#pragma once

#include <initializer_list>
#include <string_view>

#include "model/family.h"
#include "model/layers/recurrent/delta_rule.h"
#include "model/layers/recurrent/mamba2.h"

namespace estafet {

// A convolution's number of taps, within what the backends take.
int read_taps(const Settings& settings, std::string_view key, int default_taps);

// From the keys that start with linear_.
DeltaNetSpec read_delta_net(const Settings& settings, const DecoderSpec& spec);

// Published configurations nest in this object what save_pretrained spells flat. It is empty if it is absent.
Settings nested_kda_settings(const Settings& settings);
// `further_keys` are the nested ones that the family reads itself.
KdaSpec read_kda(const Settings& settings, const DecoderSpec& spec,
                 std::initializer_list<std::string_view> further_keys = {});

DecayForm read_time_step_limit(const Settings& settings);
// From the keys that start with mamba_.
Mamba2Spec read_mamba2(const Settings& settings, const DecoderSpec& spec);

}  // namespace estafet
