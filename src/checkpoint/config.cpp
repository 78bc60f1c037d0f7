#include "checkpoint/config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "checkpoint/gguf/model.h"
#include "checkpoint/rope_settings.h"
#include "checkpoint/weight_files.h"

namespace estafet {
namespace {

// Four times the projections of the largest published mixture.
constexpr int kMaxListedModules = 1 << 18;

// Keys are looked up and merged one by one in these objects, which takes quadratic time.
void check_number_of_settings(const Json& object, const std::filesystem::path& path) {
  const int limit = JsonLimits{}.max_object_members;
  if (!object.is_object() || std::ssize(object) <= limit) return;
  fail(ErrorKind::kTooLarge, "{} has more than {} settings", path.string(), limit);
}

bool has_overrides(const Json& overrides, std::string_view flag) {
  if (!overrides.is_null() && !overrides.is_object()) fail(ErrorKind::kInvalid, "{} must be a JSON object", flag);
  return !overrides.empty();
}

// A multimodal config keeps the text model's settings in text_config. The outer ones still pick the family, and
// govern the output head and generation, which lie outside the text model.
Json lift_text_config(Json config) {
  constexpr auto kOuterKeys =
      std::to_array<std::string_view>({"architectures", "model_type", "tie_word_embeddings", "eos_token_id"});
  if (!config.contains("text_config") || !config["text_config"].is_object()) return config;
  const Json text = std::move(config["text_config"]);
  config.erase("text_config");
  if (text.contains("eos_token_id")) config[kTextEndTokenKey] = text["eos_token_id"];
  if (text.contains("model_type")) config[kTextModelTypeKey] = text["model_type"];
  if (text.contains("tie_word_embeddings")) config[kTextTyingKey] = text["tie_word_embeddings"];
  for (const auto& [key, value] : text.items()) {
    const bool outer_wins = value.is_null() || std::ranges::count(kOuterKeys, key) > 0;
    if (!outer_wins || !config.contains(key) || config[key].is_null()) config[key] = value;
  }
  return config;
}

// The places in a rope's parameters that have another spelling, as a key of the configuration itself.
constexpr auto kOuterRopeKeys = std::to_array<std::pair<const char*, const char*>>({
    {"rope_theta", "rope_theta"},
    {"full_attention/rope_theta", "rope_theta"},
    {"sliding_attention/rope_theta", "rope_local_base_freq"},
    {"main/rope_theta", "rope_theta"},
    {"compress/rope_theta", "compress_rope_theta"},
    {"partial_rotary_factor", "partial_rotary_factor"},
    {"main/partial_rotary_factor", "partial_rotary_factor"},
    {"compress/partial_rotary_factor", "partial_rotary_factor"},
});

// An override in one spelling also replaces the file's value in the other. A new scaling keeps the rest of the rope.
void apply_hf_overrides(Json& config, const Json& overrides) {
  if (overrides.contains("dtype") || overrides.contains("torch_dtype")) {
    config.erase("dtype");
    config.erase("torch_dtype");
  }
  const bool replaces_scaling = overrides.contains("rope_parameters") || overrides.contains("rope_scaling");
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    for (const auto& [inner, outer] : kOuterRopeKeys) {
      const Json::json_pointer place(fmt::format("/{}/{}", key, inner));
      if (!config.contains(place)) continue;
      if (overrides.contains(outer)) config[place] = overrides[outer];
      if (!replaces_scaling) continue;
      Json kept = std::move(config[place]);
      config[outer] = std::move(kept);
    }
    if (replaces_scaling) config.erase(key);
  }
  config.update(overrides);
}

std::optional<DType> declared_dtype(const Settings& settings) {
  const std::optional<std::string> name = settings.text(settings.has("dtype") ? "dtype" : "torch_dtype");
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kFloat16}) {
    if (name == name_of(dtype)) return dtype;
  }
  return {};
}

int scaled_context_length(const Settings& settings, int64_t max_model_len) {
  const RopeSettings rope = read_rope_settings(settings);
  // These two change the frequencies of every position once a sequence outgrows the original context.
  const bool optional_scaling = rope.scaling == RopeScaling::kDynamic || rope.scaling == RopeScaling::kLongRope;
  // transformers and vLLM take max_position_embeddings as already scaled. Qwen's recipe for yarn leaves it unscaled.
  if (rope.scaling == RopeScaling::kYarn) {
    const int declared = rope.declared_length;
    return max_model_len <= declared ? declared : std::max(declared, rope.scaled_length);
  }
  return optional_scaling && max_model_len <= rope.original_length ? rope.original_length : rope.scaled_length;
}

// Gemma 3 declares its context as it is after scaling, and its published files may leave the usual one out.
int derive_context_length(const Settings& settings, int64_t max_model_len) {
  if (!settings.text("model_type").value_or("").starts_with("gemma3")) {
    return scaled_context_length(settings, max_model_len);
  }
  const Settings completed = settings.with_defaults(R"({"max_position_embeddings": 131072})");
  return std::min(scaled_context_length(completed, max_model_len), completed.required_count("max_position_embeddings"));
}

void add_end_tokens(const Settings& settings, std::vector<TokenId>& tokens) {
  // Some published files write -1 for none.
  for (const int token : settings.integers("eos_token_id")) {
    if (token >= 0 && std::ranges::count(tokens, token) == 0) tokens.push_back(token);
  }
}

void read_sampling_defaults(const Settings& settings, GenerationConfig& generation) {
  const auto read = [](auto& field, auto value) {
    if (value) field = value;
  };
  read(generation.temperature, settings.number("temperature"));
  read(generation.top_k, settings.integer("top_k"));
  read(generation.top_p, settings.positive("top_p"));
  read(generation.min_p, settings.number("min_p"));
  read(generation.repetition_penalty, settings.positive("repetition_penalty"));
  read(generation.presence_penalty, settings.number("presence_penalty"));
  read(generation.frequency_penalty, settings.number("frequency_penalty"));
  read(generation.skip_special_tokens, settings.flag("skip_special_tokens"));
  read(generation.max_new_tokens, settings.count("max_new_tokens"));
  if (generation.temperature.value_or(0) < 0) settings.reject("temperature", "it must not be negative");
  if (std::isinf(generation.temperature.value_or(0))) settings.reject("temperature", "it must be finite");
  if (generation.top_k.value_or(0) < -1) settings.reject("top_k", "it must be at least -1");
  if (generation.top_p > 1) settings.reject("top_p", "it must be at most 1");
  if (generation.min_p.value_or(0) < 0 || generation.min_p > 1) settings.reject("min_p", "it must be from 0 to 1");
  for (const char* key : {"presence_penalty", "frequency_penalty"}) {
    if (std::abs(settings.number(key).value_or(0)) > 2) settings.reject(key, "it must be from -2 to 2");
  }
}

Settings make_settings(Json object, const std::string& origin, const Json& overrides) {
  const bool overridden = has_overrides(overrides, "--hf-overrides");
  object = lift_text_config(std::move(object));
  if (overridden) apply_hf_overrides(object, lift_text_config(overrides));
  return {std::move(object), origin + (overridden ? " with --hf-overrides" : "")};
}

ModelConfig make_model_config(const Settings& settings, const Json& overrides, int64_t max_model_len,
                              const std::optional<Settings>& modelopt_file = {}) {
  const QuantizationScheme scheme = read_quantization_scheme(settings, modelopt_file);
  return {.settings = settings,
          .dtype = declared_dtype(settings),
          .context_length = derive_context_length(settings, max_model_len),
          .overridden = !overrides.empty(),
          .quantized_bits = scheme.typical_bits(),
          .scheme = scheme};
}

}  // namespace

Json read_config_file(const std::filesystem::path& path) {
  Json object =
      parse_json(wrap_python_floats(read_text_file(path)), path.string(), {.max_object_members = kMaxListedModules});
  if (!object.is_object()) fail(ErrorKind::kInvalid, "{} must hold a JSON object", path.string());
  check_number_of_settings(object, path);
  if (object.contains("text_config")) check_number_of_settings(object["text_config"], path);
  return object;
}

Settings read_model_settings(const std::filesystem::path& folder, const Json& overrides) {
  const std::filesystem::path path = folder / "config.json";
  if (!is_present(path)) {
    refuse_other_weight_formats(folder);
    fail(ErrorKind::kNotFound, "{} has no config.json; name the folder that holds the model's files", folder.string());
  }
  return make_settings(read_config_file(path), path.string(), overrides);
}

ModelConfig read_model_config(const std::filesystem::path& folder, const Json& overrides, int64_t max_model_len) {
  const Settings settings = read_model_settings(folder, overrides);
  const std::filesystem::path path = folder / kModelOptFile;
  if (!is_present(path)) return make_model_config(settings, overrides, max_model_len);
  return make_model_config(settings, overrides, max_model_len, Settings(read_config_file(path), path.string()));
}

ModelConfig read_model_config(const gguf::File& file, const Json& overrides, int64_t max_model_len) {
  ModelConfig config =
      make_model_config(make_settings(gguf::translate_config(file), file.name(), overrides), overrides, max_model_len);
  config.quantized_bits = gguf::typical_code_bits(file);
  config.generation.emplace(gguf::translate_sampling_defaults(file), file.name());
  return config;
}

GenerationConfig read_generation_config(const std::filesystem::path& folder, const ModelConfig& config,
                                        const Json& overrides, bool sampling_defaults) {
  GenerationConfig generation;
  add_end_tokens(config.settings, generation.end_tokens);
  if (const std::filesystem::path path = folder / "generation_config.json"; is_present(path)) {
    const Settings file(read_config_file(path), path.string());
    add_end_tokens(file, generation.end_tokens);
    if (sampling_defaults) read_sampling_defaults(file, generation);
  } else if (config.generation && sampling_defaults) {
    read_sampling_defaults(*config.generation, generation);
  }
  if (const std::string flag = "--override-generation-config"; has_overrides(overrides, flag)) {
    const Settings settings(overrides, flag);
    add_end_tokens(settings, generation.end_tokens);
    read_sampling_defaults(settings, generation);
  }
  return generation;
}

}  // namespace estafet
