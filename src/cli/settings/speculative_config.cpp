#include "cli/settings/speculative_config.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "cli/flags/config_object.h"

namespace estafet {
namespace {

using Method = SpeculativeConfig::Method;

constexpr int kMostDraftTokens = 256;
constexpr int kMostMatchedTokens = 256;
constexpr int kMostDraftContext = 1 << 22;
constexpr int kUsualShortestMatch = 3;
constexpr int kUsualLongestMatch = 32;

bool names_ngram(const std::string& model) { return model == "ngram" || model == "[ngram]"; }

// As in vLLM, the model may stand for the method.
Method read_method(ConfigObject& object, const std::string& model) {
  const std::optional<std::string> method = object.choice("method", {"ngram", "draft_model"});
  if (method ? *method == "ngram" : names_ngram(model)) return Method::kNgram;
  if (model.empty()) {
    fail(ErrorKind::kInvalid, "--speculative-config needs the method ngram, or a model to draft with");
  }
  return Method::kDraftModel;
}

void read_ngram_config(ConfigObject& object, SpeculativeConfig& config) {
  const std::optional<int> shortest = object.integer("prompt_lookup_min", 1, kMostMatchedTokens);
  const std::optional<int> longest = object.integer("prompt_lookup_max", 1, kMostMatchedTokens);
  config.longest_match = longest.value_or(std::max(shortest.value_or(0), kUsualLongestMatch));
  config.shortest_match = shortest.value_or(std::min(config.longest_match, kUsualShortestMatch));
  if (config.shortest_match > config.longest_match) {
    fail(ErrorKind::kInvalid, "{} is {}, which is more than prompt_lookup_max, {}", object.path_of("prompt_lookup_min"),
         config.shortest_match, config.longest_match);
  }
}

void read_draft_model_config(ConfigObject& object, SpeculativeConfig& config) {
  config.revision = object.text("revision").value_or("");
  config.max_model_len = object.integer("max_model_len", 1, kMostDraftContext).value_or(config.max_model_len);
  const std::optional<std::string> name = object.choice("quantization", {"none", "int8", "int4"});
  for (const Quantization each : {Quantization::kNone, Quantization::kInt8, Quantization::kInt4}) {
    if (name == name_of(each)) config.quantization = each;
  }
}

}  // namespace

std::optional<SpeculativeConfig> read_speculative_config(const Json& object, std::vector<std::string>& notices) {
  if (object.empty()) return std::nullopt;
  ConfigObject top(object, "--speculative-config");
  SpeculativeConfig config{.model = top.text("model").value_or("")};
  config.method = read_method(top, config.model);
  config.engine.draft_length = top.integer("num_speculative_tokens", 1, kMostDraftTokens);
  if (config.method == Method::kNgram) {
    read_ngram_config(top, config);
    top.note_ignored({"revision", "quantization", "max_model_len"}, "ngram has no model", notices);
    if (!config.model.empty() && !names_ngram(config.model)) top.note_ignored({"model"}, "ngram has no model", notices);
  } else {
    read_draft_model_config(top, config);
    top.note_ignored({"prompt_lookup_min", "prompt_lookup_max"}, "the method is not ngram", notices);
  }
  top.note_ignored({"draft_tensor_parallel_size"}, "one rank drafts", notices);
  top.note_ignored({"disable_by_batch_size"}, "leave out num_speculative_tokens, and large batches stop drafting",
                   notices);
  top.note_ignored({"enforce_eager", "disable_padded_drafter_batch"}, "there are no graphs and no padding", notices);
  top.note_ignored({"disable_logprobs"}, "logprobs are the same with speculation as without", notices);
  top.refuse_unknown_keys();
  return config;
}

}  // namespace estafet
