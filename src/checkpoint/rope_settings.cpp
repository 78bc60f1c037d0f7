#include "checkpoint/rope_settings.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "base/json.h"

namespace estafet {
namespace {

// Beyond this, a float32 no longer tells positions apart.
constexpr double kMaxContextLength = 1 << 24;
constexpr int kDefaultContextLength = 2048;
constexpr double kDefaultTheta = 10000;

constexpr auto kScalingNames = std::to_array<std::pair<std::string_view, RopeScaling>>({
    {"default", RopeScaling::kNone},
    {"mrope", RopeScaling::kNone},
    {"linear", RopeScaling::kLinear},
    {"dynamic", RopeScaling::kDynamic},
    {"llama3", RopeScaling::kLlama3},
    {"yarn", RopeScaling::kYarn},
    {"longrope", RopeScaling::kLongRope},
    {"su", RopeScaling::kLongRope},
    {"proportional", RopeScaling::kProportional},
});

// The mrope keys change nothing for text, where all sections have the same position. vision_config.cpp reads them.
constexpr auto kKnownRopeKeys = std::to_array<std::string_view>({
    "rope_type",
    "type",
    "rope_theta",
    "factor",
    "original_max_position_embeddings",
    "partial_rotary_factor",
    "low_freq_factor",
    "high_freq_factor",
    "attention_factor",
    "attn_factor",
    "gguf_attn_factor",
    "beta_fast",
    "beta_slow",
    "mscale",
    "mscale_all_dim",
    "truncate",
    "finetuned",
    "short_factor",
    "long_factor",
    "llama_4_scaling_beta",
    "max_position_embeddings",
    "mrope_section",
    "mrope_interleaved",
});

// Also whether each type of layer has its own.
std::pair<Settings, bool> find_rope_parameters(const Settings& config, std::string_view layer_type) {
  for (const std::string_view key : {"rope_scaling", "rope_parameters"}) {
    std::optional<Settings> found = config.object(key);
    if (!found || found->keys().empty()) continue;
    const std::string first = found->keys().front();
    if (!found->find(first)->is_object()) return {*std::move(found), false};
    if (layer_type.empty()) layer_type = found->has("full_attention") ? "full_attention" : std::string_view(first);
    if (!found->has(layer_type)) found->reject(layer_type, "it is required");
    return {*found->object(layer_type), true};
  }
  return {Settings(Json::object(), ""), false};
}

RopeScaling read_scaling(const Settings& parameters) {
  const std::string_view key = parameters.has("rope_type") ? "rope_type" : "type";
  const std::string name = parameters.text(key).value_or("default");
  for (const auto& [known, scaling] : kScalingNames) {
    if (name == known) return scaling;
  }
  parameters.reject(key, "the supported scalings are default, linear, dynamic, llama3, yarn, longrope and proportional",
                    ErrorKind::kUnsupported);
}

double read_theta(const Settings& config, const Settings& parameters) {
  const Settings saved = config.object("rope_parameters").value_or(config);
  for (const Settings* settings : {&parameters, &config, &saved}) {
    const std::optional<double> theta = settings->number("rope_theta");
    if (theta && *theta <= 1) settings->reject("rope_theta", "it must be greater than 1");
    if (theta) return *theta;
  }
  return kDefaultTheta;
}

int read_declared_length(const Settings& config) {
  for (const std::string_view key : {"max_position_embeddings", "n_positions", "model_max_length"}) {
    if (config.has(key)) return config.required_count(key);
  }
  return kDefaultContextLength;
}

int clamp_length(double length) { return static_cast<int>(std::clamp(length, 1.0, kMaxContextLength)); }

}  // namespace

std::optional<double> read_turned_share(const Settings& settings) {
  const std::optional<double> share = settings.positive("partial_rotary_factor");
  if (share > 1) settings.reject("partial_rotary_factor", "it must be at most 1");
  return share;
}

RopeSettings read_rope_settings(const Settings& config, std::string_view layer_type) {
  const auto [parameters, for_one_type] = find_rope_parameters(config, layer_type);
  const RopeScaling scaling = read_scaling(parameters);
  parameters.require_known_keys(kKnownRopeKeys);

  const int declared = read_declared_length(config);
  RopeSettings rope{.scaling = scaling,
                    .theta = read_theta(config, parameters),
                    .declared_length = clamp_length(declared),
                    .original_length = clamp_length(declared),
                    .scaled_length = clamp_length(declared),
                    .turned_share = read_turned_share(parameters.has("partial_rotary_factor") ? parameters : config),
                    .for_one_type = for_one_type,
                    .parameters = parameters,
                    .temperature_growth = parameters.number("llama_4_scaling_beta").value_or(0)};
  if (scaling == RopeScaling::kNone) return rope;
  if (scaling == RopeScaling::kProportional) {
    rope.factor = parameters.positive("factor").value_or(1);
    return rope;
  }
  if (scaling == RopeScaling::kLinear || scaling == RopeScaling::kDynamic) {
    rope.factor = parameters.required_positive("factor");
    rope.scaled_length = clamp_length(declared * rope.factor);
    return rope;
  }

  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  // As in transformers, the configuration's own key overrides only a rope that all layers share.
  const bool outer_wins = config.has(kOriginal) && !for_one_type && layer_type.empty();
  rope.original_length = clamp_length((outer_wins ? config : parameters).count(kOriginal).value_or(declared));
  rope.factor = scaling == RopeScaling::kLlama3
                    ? parameters.required_positive("factor")
                    : parameters.positive("factor").value_or(static_cast<double>(declared) / rope.original_length);
  if (scaling == RopeScaling::kYarn) rope.scaled_length = clamp_length(rope.original_length * rope.factor);
  return rope;
}

}  // namespace estafet
