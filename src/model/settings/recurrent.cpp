#include "model/settings/recurrent.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "base/json.h"
#include "model/settings/common.h"

namespace estafet {

int read_taps(const Settings& settings, std::string_view key, int default_taps) {
  const int taps = settings.count(key).value_or(default_taps);
  if (taps >= 2 && taps <= kMaxTaps) return taps;
  settings.reject(key, fmt::format("only 2 to {} taps are supported", kMaxTaps), ErrorKind::kUnsupported);
}

DeltaNetSpec read_delta_net(const Settings& settings, const DecoderSpec& spec) {
  const DeltaNetSpec net{.hidden_size = spec.hidden_size,
                         .heads = settings.required_count("linear_num_value_heads", kMaxHeads),
                         .key_heads = settings.required_count("linear_num_key_heads", kMaxHeads),
                         .key_size = settings.required_count("linear_key_head_dim", kMaxHeadSize),
                         .value_size = settings.required_count("linear_value_head_dim", kMaxHeadSize),
                         .taps = read_taps(settings, "linear_conv_kernel_dim", 4),
                         .epsilon = spec.norm.epsilon};
  if (net.heads % net.key_heads != 0) {
    settings.reject("linear_num_key_heads", fmt::format("it must divide linear_num_value_heads ({})", net.heads));
  }
  return net;
}

Settings nested_kda_settings(const Settings& settings) { return settings.object_or_empty("linear_attn_config"); }

KdaSpec read_kda(const Settings& settings, const DecoderSpec& spec,
                 std::initializer_list<std::string_view> further_keys) {
  std::vector<std::string_view> known{"num_heads", "head_dim", "short_conv_kernel_size", "kda_layers",
                                      "full_attn_layers"};
  known.insert(known.end(), further_keys);
  const Settings nested = nested_kda_settings(settings);
  nested.require_known_keys(known);
  const auto read = [&](std::string_view inner, std::string_view flat, int limit) {
    return nested.has(inner) ? nested.required_count(inner, limit) : settings.required_count(flat, limit);
  };
  return {.hidden_size = spec.hidden_size,
          .heads = read("num_heads", "linear_num_heads", kMaxHeads),
          .head_size = read("head_dim", "linear_head_dim", kMaxHeadSize),
          .taps = read_taps(nested, "short_conv_kernel_size", read_taps(settings, "linear_conv_kernel_dim", 4)),
          .epsilon = spec.norm.epsilon};
}

DecayForm read_time_step_limit(const Settings& settings) {
  if (!settings.has("time_step_limit")) return {};
  const std::vector<double> limits = settings.numbers("time_step_limit");
  if (limits.size() != 2 || limits[1] < std::max(limits[0], 0.0) || limits[0] > std::numeric_limits<float>::max()) {
    settings.reject("time_step_limit", "it must be a finite least step, and a greatest that is not below it or zero");
  }
  // Some files write 1e308 for infinity.
  if (limits[1] > std::numeric_limits<float>::max()) return {.least_step = static_cast<float>(limits[0])};
  return {static_cast<float>(limits[0]), static_cast<float>(limits[1])};
}

Mamba2Spec read_mamba2(const Settings& settings, const DecoderSpec& spec) {
  const int heads = settings.required_count("mamba_n_heads", kMaxHeads);
  const int groups = settings.required_count("mamba_n_groups");
  const int channels = settings.required_count("mamba_expand", kMaxHeads) * spec.hidden_size;
  if (channels % heads != 0 || channels / heads > kMaxHeadSize) {
    settings.reject(
        "mamba_n_heads",
        fmt::format("it must divide mamba_expand * hidden_size ({}) into heads of at most {}", channels, kMaxHeadSize));
  }
  if (heads % groups != 0) settings.reject("mamba_n_groups", fmt::format("it must divide mamba_n_heads ({})", heads));
  const Json* head_size = settings.find("mamba_d_head");
  if (head_size != nullptr && *head_size != "auto" && *head_size != channels / heads) {
    settings.reject("mamba_d_head", fmt::format("mamba_expand * hidden_size / mamba_n_heads is {}", channels / heads));
  }
  return {.hidden_size = spec.hidden_size,
          .heads = heads,
          .groups = groups,
          .head_size = channels / heads,
          .state_size = settings.required_count("mamba_d_state", kMaxHeadSize),
          .taps = read_taps(settings, "mamba_d_conv", 4),
          .epsilon = spec.norm.epsilon,
          .convolution_bias = settings.flag("mamba_conv_bias").value_or(!settings.is_null("mamba_conv_bias")),
          .projection_bias = settings.flag("mamba_proj_bias").value_or(false),
          .decay = read_time_step_limit(settings)};
}

}  // namespace estafet
