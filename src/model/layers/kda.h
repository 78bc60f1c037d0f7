#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <string_view>

#include "checkpoint/settings.h"
#include "model/layers/layer.h"
#include "model/layers/loader.h"

namespace estafet {

struct KdaSpec {
  int hidden_size = 0;
  int heads = 0;
  int head_size = 0;  // at most kMaxHeadSize
  int taps = 0;       // of the convolutions; at most kMaxTaps
  float epsilon = 0;  // of the output norm
  // With it, the logarithm of a decay is this times a sigmoid, in place of a negative softplus.
  std::optional<float> lowest_log_decay;
  bool flat_rates = false;  // A_log is a vector, and not of shape [1, 1, heads, 1]
};

// Published configurations nest in this object what save_pretrained spells flat. It is empty if it is absent.
Settings nested_kda_settings(const Settings& settings);
// `further_keys` are the nested ones that the family reads itself.
KdaSpec read_kda(const Settings& settings, int hidden_size, float epsilon,
                 std::initializer_list<std::string_view> further_keys = {});

// Kimi delta attention: the delta rule with a decay for each key channel. `loader` is at the block.
std::unique_ptr<Mixer> load_kda(const Loader& loader, const KdaSpec& spec, int layer);

}  // namespace estafet
