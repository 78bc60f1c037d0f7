#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/gguf/model.h"

namespace estafet::gguf {
namespace {

constexpr auto kSamplingNumbers = std::to_array<std::pair<const char*, const char*>>({
    {"general.sampling.temp", "temperature"},
    {"general.sampling.top_k", "top_k"},
    {"general.sampling.top_p", "top_p"},
    {"general.sampling.min_p", "min_p"},
    {"general.sampling.penalty_repeat", "repetition_penalty"},
});

// Converters keep one end token of several, so the others are known by their spelling, as in llama.cpp.
constexpr auto kEndSpellings = std::to_array<std::string_view>(
    {"<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|end|>", "<|eot|>", "<|eom|>",
     "<|return|>", "<|call|>", "<eos>", "<end_of_turn>", "<turn|>", "<|tool_response>", "[EOS]", "[EOT]", "[e~[",
     "<｜end▁of▁sentence｜>"});

}  // namespace

Json find_end_tokens(const File& file) {
  const Settings& metadata = file.metadata();
  Json tokens = Json::array();
  for (const std::string_view role : {"eos", "eot", "eom"}) {
    // Some files write 2^32 - 1 for none.
    const std::string key = fmt::format("tokenizer.ggml.{}_token_id", role);
    if (metadata.number(key).value_or(UINT32_MAX) != UINT32_MAX) tokens.push_back(*metadata.integer(key));
  }
  const Json* spellings = metadata.find("tokenizer.ggml.tokens");
  if (spellings == nullptr || !spellings->is_array()) return tokens;
  std::map<std::string_view, size_t> found;
  for (size_t id = 0; id < spellings->size(); ++id) {
    const auto* spelling = (*spellings)[id].get_ptr<const std::string*>();
    if (spelling != nullptr && std::ranges::count(kEndSpellings, *spelling) > 0) found[*spelling] = id;
  }
  // In gpt-oss it ends one message, such as the reasoning, and the turn goes on.
  if (found.contains("<|return|>")) found.erase("<|end|>");
  for (const auto& [spelling, id] : found) tokens.push_back(id);
  return tokens;
}

Json translate_sampling_defaults(const File& file) {
  Json defaults = Json::object();
  for (const auto& [from, to] : kSamplingNumbers) {
    const std::optional<double> value = file.metadata().number(from);
    if (value && !std::isfinite(*value)) file.metadata().reject(from, "it must be finite");
    if (value) defaults[to] = *value;
  }
  return defaults;
}

}  // namespace estafet::gguf
