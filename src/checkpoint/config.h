#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/dtype.h"
#include "base/json_fwd.h"
#include "base/types.h"
#include "checkpoint/safetensors/scheme.h"
#include "checkpoint/settings.h"

namespace estafet {

namespace gguf {
class File;
}

// Where a multimodal checkpoint's settings keep the text model's own eos_token_id.
inline constexpr const char* kTextEndTokenKey = "text_eos_token_id";
// And its model_type.
inline constexpr const char* kTextModelTypeKey = "text_config.model_type";
inline constexpr const char* kTextTyingKey = "text_config.tie_word_embeddings";

// A checkpoint's config.json.
struct ModelConfig {
  Settings settings;
  std::optional<DType> dtype;  // that the checkpoint declares
  int context_length = 0;      // the most tokens in a sequence: the default and the limit of --max-model-len
  bool overridden = false;     // by --hf-overrides
  int quantized_bits = 0;      // of most weights as stored, or 0 if they are not quantised
  std::optional<Settings> generation = std::nullopt;  // what a GGUF file has in place of generation_config.json
  QuantizationScheme scheme = {};                     // of safetensors
};

// One of a checkpoint's JSON files, as Python writes them. An inner object may list every projection of a large model,
// so walk through its members rather than look each one up.
Json read_config_file(const std::filesystem::path& path);

// Only the settings of read_model_config(), none of which has been checked.
Settings read_model_settings(const std::filesystem::path& folder, const Json& overrides);

// `overrides` is --hf-overrides: an object, or null for none. Refuses a quantisation that is not supported.
// `max_model_len` is that flag, or 0: dynamic and longrope scaling extend the context only if it asks them to.
ModelConfig read_model_config(const std::filesystem::path& folder, const Json& overrides, int64_t max_model_len = 0);
ModelConfig read_model_config(const gguf::File& file, const Json& overrides, int64_t max_model_len = 0);

struct GenerationConfig {
  std::vector<TokenId> end_tokens;  // of generation_config.json and config.json, without repeats

  // Defaults for the fields that a request leaves out.
  std::optional<double> temperature;
  std::optional<int> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::optional<double> presence_penalty;
  std::optional<double> frequency_penalty;
  std::optional<bool> skip_special_tokens;
  std::optional<int> max_new_tokens;
};

// Reads `folder`/generation_config.json, which may be absent. `overrides` is --override-generation-config: an object,
// or null for none. Without `sampling_defaults` (--generation-config vllm), the file gives only its end tokens.
GenerationConfig read_generation_config(const std::filesystem::path& folder, const ModelConfig& config,
                                        const Json& overrides, bool sampling_defaults = true);

}  // namespace estafet
