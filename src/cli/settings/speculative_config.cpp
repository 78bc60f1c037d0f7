#include "cli/settings/speculative_config.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "cli/flags/config_object.h"
#include "scheduler/draft_lengths.h"

namespace estafet {
namespace {

using Method = SpeculativeConfig::Method;

constexpr int kMostDraftTokens = 256;
constexpr int kMostMatchedTokens = 256;
constexpr int kMostDraftContext = 1 << 22;
constexpr int kMostCorpusTokens = 1 << 26;

bool names_ngram(const std::string& name) { return name == "ngram" || name == "[ngram]" || name == "ngram_gpu"; }

// As in vLLM, the model may stand for the method, and each family has a name of its own for mtp.
std::string read_method_name(ConfigObject& object, const std::string& model) {
  const std::optional<std::string> given = object.text("method");
  if (names_ngram(given.value_or(model))) return "ngram";
  if (given && given->ends_with("_mtp")) return "mtp";
  return object.choice("method", {"none", "ngram", "suffix", "draft_model", "mtp", "eagle", "eagle3", "dflash"})
      .value_or("draft_model");
}

void read_ngram_config(ConfigObject& object, SpeculativeConfig& config) {
  const std::optional<int> shortest = object.integer("prompt_lookup_min", 1, kMostMatchedTokens);
  const std::optional<int> longest = object.integer("prompt_lookup_max", 1, kMostMatchedTokens);
  config.longest_match = longest.value_or(std::max(shortest.value_or(0), config.longest_match));
  config.shortest_match = shortest.value_or(std::min(config.longest_match, config.shortest_match));
  if (config.shortest_match > config.longest_match) {
    fail(ErrorKind::kInvalid, "{} is {}, which is more than prompt_lookup_max, {}", object.path_of("prompt_lookup_min"),
         config.shortest_match, config.longest_match);
  }
}

void read_suffix_config(ConfigObject& object, SuffixOptions& options) {
  const auto read = [](auto& option, auto value) { option = value.value_or(option); };
  read(options.depth, object.integer("suffix_decoding_max_tree_depth", 2, kMostMatchedTokens));
  read(options.corpus_replies, object.integer("suffix_decoding_max_cached_requests", 0));
  read(options.corpus_tokens, object.integer("suffix_decoding_corpus_tokens", 0, kMostCorpusTokens));
  read(options.length_factor, object.number("suffix_decoding_max_spec_factor", 0, kMostDraftTokens));
  read(options.least_chance, object.number("suffix_decoding_min_token_prob", 0, 1));
}

void read_draft_model_config(ConfigObject& object, SpeculativeConfig& config) {
  config.max_model_len = object.integer("max_model_len", 1, kMostDraftContext).value_or(config.max_model_len);
  const std::optional<std::string> name = object.choice("quantization", {"none", "int8", "int4"});
  for (const Quantization each : {Quantization::kNone, Quantization::kInt8, Quantization::kInt4}) {
    if (name == name_of(each)) config.quantization = each;
  }
}

void read_checkpoint_keys(ConfigObject& object, SpeculativeConfig& config, std::vector<std::string>& notices) {
  if (config.method == Method::kNgram || config.method == Method::kSuffix) {
    const std::string reason = fmt::format("{} has no model", config.method_name());
    object.note_ignored({"revision", "quantization", "max_model_len"}, reason, notices);
    if (!names_ngram(config.model) && !config.model.empty()) object.note_ignored({"model"}, reason, notices);
    config.model.clear();
    return;
  }
  if (config.model.empty() && config.method_name() != "mtp") {
    fail(ErrorKind::kInvalid, "--speculative-config needs a model to draft with, or the method ngram, suffix or mtp");
  }
  config.revision = object.text("revision").value_or("");
  if (config.model.empty()) object.note_ignored({"revision"}, "the head is in the served checkpoint", notices);
  if (config.method == Method::kDraftModel) return read_draft_model_config(object, config);
  object.note_ignored({"quantization", "max_model_len"}, "a head has the served model's", notices);
}

void note_keys_of_vllm(ConfigObject& object, const SpeculativeConfig& config, std::vector<std::string>& notices) {
  object.note_ignored({"draft_tensor_parallel_size"},
                      config.method == Method::kHead ? "all tensor ranks divide a head" : "one rank drafts", notices);
  object.note_ignored({"disable_by_batch_size", "num_speculative_tokens_per_batch_size"},
                      "leave out num_speculative_tokens, and large batches stop drafting", notices);
  object.note_ignored({"enforce_eager", "disable_padded_drafter_batch"}, "there are no graphs and no padding", notices);
  object.note_ignored({"disable_logprobs"}, "logprobs are the same with speculation as without", notices);
  object.note_ignored(
      {"attention_backend", "moe_backend", "use_local_argmax_reduction", "index_share_for_mtp_iteration"},
      "a drafter runs on the served model's kernels", notices);
  object.note_ignored({"draft_sample_method", "rejection_sample_method"},
                      "a guess is accepted when it is the token that the sampler gives", notices);
  if (object.boolean("parallel_drafting").value_or(false) && config.method_name() != "dflash") {
    fail(ErrorKind::kUnsupported, "{} is implemented only for the method dflash", object.path_of("parallel_drafting"));
  }
}

}  // namespace

std::string_view SpeculativeConfig::method_name() const {
  if (method == Method::kHead) return name_of(head);
  if (method == Method::kDraftModel) return "draft_model";
  return method == Method::kNgram ? "ngram" : "suffix";
}

SpeculationOptions SpeculativeConfig::engine_options() const {
  return {.draft_length = draft_length,
          .rows_ahead = method == Method::kHead ? draft_length.value_or(DraftLengths::kLongest) + 1 : 0};
}

// N-gram drafting is on where bench/speculation.py shows that it costs under 2%. No GPU has been measured.
std::optional<SpeculativeConfig> default_speculation(bool on_gpu) {
  return on_gpu ? std::nullopt : std::optional(SpeculativeConfig{});
}

std::optional<SpeculativeConfig> read_speculative_config(const Json& object, std::vector<std::string>& notices) {
  ConfigObject top(object, "--speculative-config");
  SpeculativeConfig config{.model = top.text("model").value_or("")};
  const std::string name = read_method_name(top, config.model);
  if (name == "none") {
    if (object.size() > 1) {
      notices.emplace_back("The other keys of --speculative-config have no effect: the method is none");
    }
    return std::nullopt;
  }
  if (name == "suffix") config.method = Method::kSuffix;
  if (name == "draft_model") config.method = Method::kDraftModel;
  for (const HeadMethod head : {HeadMethod::kMtp, HeadMethod::kEagle, HeadMethod::kEagle3, HeadMethod::kDflash}) {
    if (name != name_of(head)) continue;
    config.method = Method::kHead;
    config.head = head;
  }
  config.draft_length = top.integer("num_speculative_tokens", 1, kMostDraftTokens);
  read_checkpoint_keys(top, config, notices);
  if (config.method == Method::kNgram) {
    read_ngram_config(top, config);
  } else {
    top.note_ignored({"prompt_lookup_min", "prompt_lookup_max"}, "the method is not ngram", notices);
  }
  if (config.method == Method::kSuffix) read_suffix_config(top, config.suffix);
  note_keys_of_vllm(top, config, notices);
  top.refuse_unknown_keys();
  return config;
}

}  // namespace estafet
