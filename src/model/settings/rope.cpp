#include "model/settings/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string_view>

#include "base/error.h"

namespace estafet {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Rounds where transformers does, since a position multiplies the last bit's error by thousands.
RopeTable plain_table(double theta, int head_size) {
  RopeTable table;
  for (int element = 0; element < head_size; element += 2) {
    const float exponent = static_cast<float>(element) / static_cast<float>(head_size);
    table.inverse_frequencies.push_back(1 / static_cast<float>(std::pow(theta, static_cast<double>(exponent))));
  }
  return table;
}

// `share` of the way from `frequency` to `frequency / factor`.
float slow_down(float frequency, double factor, double share) {
  return static_cast<float>(std::lerp(double{frequency}, frequency / factor, std::clamp(share, 0.0, 1.0)));
}

void scale_linearly(const RopeSettings& rope, RopeTable& table) {
  for (float& frequency : table.inverse_frequencies) frequency = slow_down(frequency, rope.factor, 1);
}

double dynamic_theta(const RopeSettings& rope, int context_length, int head_size) {
  if (context_length <= rope.original_length || head_size == 2) return rope.theta;
  const double stretch = rope.factor * context_length / rope.original_length - (rope.factor - 1);
  return rope.theta * std::pow(stretch, head_size / (head_size - 2.0));
}

// Slows the frequencies that turn fewer than low_freq_factor times in the original context, and blends up to
// high_freq_factor turns.
void scale_as_llama3(const RopeSettings& rope, RopeTable& table) {
  const double low = rope.parameters.required_positive("low_freq_factor");
  const double high = rope.parameters.required_positive("high_freq_factor");
  if (high < low) rope.parameters.reject("high_freq_factor", "it must be at least low_freq_factor");
  for (float& frequency : table.inverse_frequencies) {
    const double turns = rope.original_length * double{frequency} / kTurn;
    if (turns < high) frequency = slow_down(frequency, rope.factor, turns <= low ? 1 : (high - turns) / (high - low));
  }
}

// Some configs have attn_factor, which neither transformers nor vLLM reads. llama.cpp does read GGUF's.
double yarn_scale(const RopeSettings& rope) {
  const Settings& parameters = rope.parameters;
  if (const auto given = parameters.positive("attention_factor")) return *given;
  const auto growth = [&](double weight) { return rope.factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(rope.factor); };
  const double weight = parameters.number("mscale").value_or(0);
  const double overall_weight = parameters.number("mscale_all_dim").value_or(0);
  const double scale = weight != 0 && overall_weight != 0 ? growth(weight) / growth(overall_weight) : growth(1);
  return scale * parameters.positive("gguf_attn_factor").value_or(1);
}

void scale_as_yarn(const RopeSettings& rope, RopeTable& table) {
  const int pairs = count_of(table.inverse_frequencies);
  const auto pair_that_turns = [&](double times) {
    return pairs * std::log(rope.original_length / (times * kTurn)) / std::log(rope.theta);
  };
  double first = pair_that_turns(rope.parameters.positive("beta_fast").value_or(32));
  double last = pair_that_turns(rope.parameters.positive("beta_slow").value_or(1));
  if (rope.parameters.flag("truncate").value_or(!rope.parameters.is_null("truncate"))) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2.0 * pairs - 1);
  const double width = last == first ? 0.001 : last - first;
  for (int pair = 0; pair < pairs; ++pair) {
    float& frequency = table.inverse_frequencies[pair];
    frequency = slow_down(frequency, rope.factor, (pair - first) / width);
  }
  table.scale = static_cast<float>(yarn_scale(rope));
}

void scale_as_longrope(const RopeSettings& rope, int context_length, RopeTable& table) {
  const std::string_view key = context_length > rope.original_length ? "long_factor" : "short_factor";
  const std::vector<double> factors = rope.parameters.positives(key);
  const size_t pairs = table.inverse_frequencies.size();
  if (factors.size() != pairs) rope.parameters.reject(key, fmt::format("it must have {} numbers", pairs));
  for (size_t pair = 0; pair < pairs; ++pair) {
    table.inverse_frequencies[pair] = slow_down(table.inverse_frequencies[pair], factors[pair], 1);
  }
  const double scale = rope.factor <= 1 ? 1 : std::sqrt(1 + std::log(rope.factor) / std::log(rope.original_length));
  table.scale = static_cast<float>(rope.parameters.positive("attention_factor").value_or(scale));
}

// The pairs are those of the whole head, and only the fastest of them turn.
void scale_proportionally(const RopeSettings& rope, RopeTable& table) {
  scale_linearly(rope, table);
  std::vector<float>& frequencies = table.inverse_frequencies;
  const auto turning = static_cast<int>(rope.turned_share.value_or(1) * count_of(frequencies));
  std::fill(frequencies.begin() + turning, frequencies.end(), 0.0F);
}

// For a rope that turns `head_size` elements, an even number.
RopeTable make_rope_table(const ModelConfig& config, const RopeSettings& rope, int head_size) {
  if (rope.temperature_growth != 0) rope.parameters.require_absent("llama_4_scaling_beta");
  const bool dynamic = rope.scaling == RopeScaling::kDynamic;
  RopeTable table =
      plain_table(dynamic ? dynamic_theta(rope, config.context_length, head_size) : rope.theta, head_size);
  if (rope.scaling == RopeScaling::kLinear) scale_linearly(rope, table);
  if (rope.scaling == RopeScaling::kLlama3) scale_as_llama3(rope, table);
  if (rope.scaling == RopeScaling::kYarn) scale_as_yarn(rope, table);
  if (rope.scaling == RopeScaling::kLongRope) scale_as_longrope(rope, config.context_length, table);
  if (rope.scaling == RopeScaling::kProportional) scale_proportionally(rope, table);

  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (!is_finite(table.scale) || !std::ranges::all_of(table.inverse_frequencies, is_finite)) {
    config.settings.reject(config.settings.has("rope_scaling") ? "rope_scaling" : "rope_parameters",
                           "that gives rotations that are not finite");
  }
  return table;
}

}  // namespace

RopeTable read_whole_rope(const ModelConfig& config, int head_size) {
  return make_whole_rope(config, read_rope_settings(config.settings), head_size);
}

RopeTable make_whole_rope(const ModelConfig& config, const RopeSettings& rope, int head_size) {
  if (rope.scaling != RopeScaling::kProportional) {
    config.settings.require_number("partial_rotary_factor", 1);
    rope.parameters.require_number("partial_rotary_factor", 1);
  }
  return make_rope_table(config, rope, head_size);
}

RopeTable read_partial_rope(const ModelConfig& config, int head_size, double default_share) {
  return make_partial_rope(config, read_rope_settings(config.settings), head_size, default_share);
}

RopeTable make_partial_rope(const ModelConfig& config, const RopeSettings& rope, int head_size, double default_share) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  if (rope.scaling == RopeScaling::kProportional) {
    rope.parameters.reject(rope.parameters.has("rope_type") ? "rope_type" : "type",
                           "that is not supported in this family", ErrorKind::kUnsupported);
  }
  const int turned = static_cast<int>(head_size * rope.turned_share.value_or(default_share));
  if (turned == 0 || turned % 2 != 0) {
    const Settings& holder = rope.parameters.has(kKey) ? rope.parameters : config.settings;
    holder.reject(kKey, fmt::format("it must turn an even number of a head's {} elements", head_size));
  }
  return make_rope_table(config, rope, turned);
}

}  // namespace estafet
