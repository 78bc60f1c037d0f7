#include "cli/stack/generation_defaults.h"

#include <algorithm>
#include <array>
#include <system_error>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"

namespace estafet {
namespace {

bool names_generation_folder(const Flags& flags) {
  return flags.text("generation-config") != "auto" && flags.text("generation-config") != "vllm";
}

GenerationConfig chosen_generation_config(const Flags& flags, const ModelFiles& files, const Json& overrides) {
  const std::string source = flags.text("generation-config");
  if (!names_generation_folder(flags)) {
    return read_generation_config(files.path, files.config, overrides, source == "auto");
  }
  std::error_code unreadable;
  if (!std::filesystem::exists(std::filesystem::path(source) / "generation_config.json", unreadable)) {
    fail(ErrorKind::kNotFound,
         "--generation-config takes auto, vllm or a folder with a generation_config.json, not '{}'", source);
  }
  return read_generation_config(source, files.config, overrides);
}

void note_unread_overrides(const Json& overrides) {
  constexpr auto kRead = std::to_array<std::string_view>({"temperature", "top_k", "top_p", "min_p",
                                                          "repetition_penalty", "presence_penalty", "frequency_penalty",
                                                          "skip_special_tokens", "max_new_tokens", "eos_token_id"});
  for (const auto& [key, value] : overrides.items()) {
    if (std::ranges::count(kRead, key) == 0) {
      log_warning("{} in --override-generation-config has no effect: it is not a default that requests can have", key);
    }
  }
}

SamplingDefaults sampling_defaults_of(const GenerationConfig& generation) {
  SamplingDefaults sampling{.max_tokens = generation.max_new_tokens};
  const auto take = []<typename T>(T& setting, const auto& given) {
    setting = static_cast<T>(given.value_or(setting));
  };
  take(sampling.temperature, generation.temperature);
  take(sampling.top_k, generation.top_k);
  take(sampling.top_p, generation.top_p);
  take(sampling.min_p, generation.min_p);
  take(sampling.repetition_penalty, generation.repetition_penalty);
  take(sampling.presence_penalty, generation.presence_penalty);
  take(sampling.frequency_penalty, generation.frequency_penalty);
  take(sampling.skip_special_tokens, generation.skip_special_tokens);
  return sampling;
}

}  // namespace

void apply_generation_config(const Flags& flags, const ModelFiles& files, const ModelText& text, ApiOptions& api) {
  const Json overrides = flags.json("override-generation-config");
  const GenerationConfig generation = chosen_generation_config(flags, files, overrides);
  note_unread_overrides(overrides);
  api.sampling = sampling_defaults_of(generation);
  const bool overrides_length = overrides.contains("max_new_tokens") && !overrides["max_new_tokens"].is_null();
  if (overrides_length || names_generation_folder(flags)) api.sampling.max_tokens_cap = generation.max_new_tokens;

  api.end_tokens = generation.end_tokens;
  const std::string eos = text.chat_template.eos_token();
  const auto token = text.tokenizer && !eos.empty() ? text.tokenizer->find_token(eos) : std::nullopt;
  if (token && std::ranges::count(api.end_tokens, *token) == 0) api.end_tokens.push_back(*token);
  std::erase_if(api.end_tokens, [&](TokenId id) { return id < 0 || id >= api.vocabulary_size; });
}

}  // namespace estafet
