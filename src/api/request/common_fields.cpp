#include "api/request/common_fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "api/reply/format.h"
#include "api/request/fields.h"
#include "base/json.h"
#include "base/strings.h"
#include "base/utf8.h"

namespace estafet::api {
namespace {

// Wide enough for any use, and narrow enough that a scaled logit stays finite.
constexpr double kLargestScale = 1e6;
constexpr double kSmallestScale = 1e-6;

// Refuses the fields of OpenAI's and vLLM's that are not implemented. Ignoring one would give an answer that looks
// right and is not what was asked for. A value that asks for nothing passes.
void refuse_missing_features(const Field& body, int choices) {
  for (const char* name : {"suffix", "prompt_embeds", "logits_processors", "logprob_token_ids", "functions", "audio",
                           "vllm_xargs", "ec_transfer_params"}) {
    const std::optional<Field> field = body.find(name);
    if (field && !field->json().empty() && !is_empty_text(field->json())) field->refuse("is not supported");
  }
  for (const char* name : {"use_beam_search", "watermarking", "return_weight_versions"}) {
    if (body.flag(name)) refuse(name, "is not supported");
  }
  if (body.find("web_search_options")) refuse("web_search_options", "is not supported");
  if (const auto best_of = body.find("best_of"); best_of && best_of->integer(1) > choices) {
    best_of->refuse("is not supported when it is greater than n");
  }
  if (const auto call = body.find("function_call"); call && call->json() != "none") {
    call->refuse("is not supported: use tools and tool_choice");
  }
  if (const auto modalities = body.find("modalities")) {
    for (const Json& modality : modalities->list()) {
      if (modality != "text") modalities->refuse("may hold only 'text'");
    }
  }
  if (const auto detection = body.find("repetition_detection")) {
    const std::optional<Field> size = detection->find("max_pattern_size");
    if (size && size->integer(0) > 0) detection->refuse("is not supported");
  }
}

float read_float(const Field& body, std::string_view name, double lowest, double highest, float fallback) {
  const std::optional<Field> field = body.find(name);
  return field ? static_cast<float>(field->number(lowest, highest)) : fallback;
}

void read_distribution(const Field& body, const SamplingDefaults& defaults, SamplingParams& sampling) {
  constexpr float kGreedyBelow = 1e-5F;
  sampling.temperature = read_float(body, "temperature", 0, kLargestScale, defaults.temperature);
  if (sampling.temperature < kGreedyBelow) sampling.temperature = 0;

  const std::optional<Field> top_k = body.find("top_k");
  sampling.top_k = std::max(0, top_k ? top_k->integer(-1) : defaults.top_k);

  sampling.top_p = defaults.top_p;
  if (const auto top_p = body.find("top_p")) {
    if (top_p->number(0, 1) == 0) top_p->expect("greater than 0");
    sampling.top_p = std::max(top_p->json().get<float>(), std::numeric_limits<float>::min());
  }
  sampling.min_p = read_float(body, "min_p", 0, 1, defaults.min_p);
  sampling.repetition_penalty =
      read_float(body, "repetition_penalty", kSmallestScale, kLargestScale, defaults.repetition_penalty);
  sampling.presence_penalty = read_float(body, "presence_penalty", -2, 2, defaults.presence_penalty);
  sampling.frequency_penalty = read_float(body, "frequency_penalty", -2, 2, defaults.frequency_penalty);
}

std::vector<std::pair<TokenId, float>> read_logit_bias(const Field& field, int vocabulary_size) {
  constexpr double kLargestBias = 100;
  if (field.object().size() > kMaxLogitBiases) {
    field.refuse(fmt::format("has {} entries; the limit is {}", field.json().size(), kMaxLogitBiases));
  }
  std::map<TokenId, float> biases;
  for (const auto& [key, bias] : field.json().get_ref<const Json::object_t&>()) {
    const TokenId token = parse_exactly<TokenId>(key).value_or(-1);
    if (token < 0 || token >= vocabulary_size) {
      field.refuse(fmt::format("has the key {}, which is not a token id in the vocabulary (0 to {})", quote(key),
                               vocabulary_size - 1));
    }
    if (!bias.is_number()) field.refuse(fmt::format("must give a number for token {}", token));
    biases[token] = static_cast<float>(std::clamp(bias.get<double>(), -kLargestBias, kLargestBias));
  }
  return {biases.begin(), biases.end()};
}

std::vector<TokenId> sorted_set(std::vector<TokenId> tokens) {
  std::ranges::sort(tokens);
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  return tokens;
}

// A word has one spelling at the start of a text and another after a space.
std::vector<std::vector<TokenId>> read_bad_words(const Field& field, const ServedModel& model) {
  std::vector<std::vector<TokenId>> sequences;
  for (const Field& item : field.items(kMaxBadWords)) {
    const Tokenizer& tokenizer = model.tokenizer_for(field.path());
    std::string word = item.text(kMaxBadWordBytes);
    word.erase(0, word.find_first_not_of(' '));
    if (word.empty()) item.refuse("must not be blank");
    for (const std::string& spelling : {word, " " + word}) {
      std::vector<TokenId> tokens = tokenizer.encode(spelling, /*add_special_tokens=*/false);
      const bool can_be_sampled = !tokens.empty() && std::ranges::max(tokens) < model.options.vocabulary_size;
      if (can_be_sampled) sequences.push_back(std::move(tokens));
    }
  }
  return sequences;
}

void read_token_filters(const Field& body, const ServedModel& model, SamplingParams& sampling) {
  const int vocabulary_size = model.options.vocabulary_size;
  if (const auto field = body.find("logit_bias")) sampling.logit_bias = read_logit_bias(*field, vocabulary_size);
  if (const auto field = body.find("bad_words")) sampling.banned_sequences = read_bad_words(*field, model);
  if (const auto field = body.find("allowed_token_ids")) {
    sampling.allowed_tokens = sorted_set(field->tokens(vocabulary_size, kMaxAllowedTokens));
    if (sampling.allowed_tokens.empty()) field->refuse("must not be empty");
  }
}

std::vector<std::string> read_stop_strings(const Field& field, const ServedModel& model) {
  if (!field.json().is_string() && !field.json().is_array()) field.expect("a string or a list of strings");
  std::vector<std::string> stops;
  size_t bytes = 0;
  for (const Field& item : field.json().is_array() ? field.items(kMaxStopStrings) : std::vector{field}) {
    model.tokenizer_for(field.path());
    bytes += stops.emplace_back(item.nonempty_text(kMaxStopBytes)).size();
  }
  if (bytes > kMaxStopBytes) field.refuse(fmt::format("has {} bytes in all; the limit is {}", bytes, kMaxStopBytes));
  return stops;
}

void read_stop_rules(const Field& body, GenerationRequest& request) {
  const ApiOptions& options = request.model->options;
  StopRules& stop = request.stop;
  if (const auto field = body.find("stop")) stop.strings = read_stop_strings(*field, *request.model);
  if (const auto field = body.find("stop_token_ids")) {
    stop.requested_tokens = sorted_set(field->tokens(options.vocabulary_size, kMaxStopTokens));
  }
  stop.include_in_text = body.flag("include_stop_str_in_output");
  stop.skip_special_tokens = body.flag("skip_special_tokens", options.sampling.skip_special_tokens);

  std::vector<TokenId> ends = stop.requested_tokens;
  ends.insert(ends.end(), options.end_tokens.begin(), options.end_tokens.end());
  request.sampling.end_tokens = sorted_set(std::move(ends));
  stop.tokens = body.flag("ignore_eos") ? stop.requested_tokens : request.sampling.end_tokens;
  if (const auto field = body.find("min_tokens")) request.sampling.min_tokens = field->integer(0);
}

void read_reply_options(const Field& body, GenerationRequest& request) {
  ReplyOptions& reply = request.reply;
  reply.stream = body.flag("stream");
  if (const auto options = body.find("stream_options")) {
    reply.usage_chunk = options->flag("include_usage");
    reply.continuous_usage = options->flag("continuous_usage_stats") && reply.usage_chunk;
    if (!reply.stream && options->has_members() && !request.transfer.is_prefill()) {
      options->refuse("is only allowed when stream is true");
    }
  }
  if (reply.stream && request.model->options.always_stream_usage) reply.usage_chunk = reply.continuous_usage = true;
  reply.echo = body.flag("echo");
  reply.token_ids = body.flag("return_token_ids");
  reply.output_token_ids = reply.token_ids || body.flag("estafet_output_token_ids");
  reply.tokens_as_ids =
      body.flag("return_tokens_as_token_ids", request.model->options.tokens_as_ids) || !request.model->tokenizer;
  reply.prompt_logprobs = read_logprob_count(body, "prompt_logprobs", request.model->options);
  request.prompt_scores = reply.prompt_logprobs;
}

std::string read_cache_salt(const Field& field) {
  if (count_characters(field.nonempty_text()) > kMaxCacheSaltCharacters) {
    field.refuse(fmt::format("must have at most {} characters", kMaxCacheSaltCharacters));
  }
  return field.text();
}

void check_min_tokens(const GenerationRequest& request) {
  const SamplingParams& sampling = request.sampling;
  for (const Prompt& prompt : request.prompts) {
    if (sampling.min_tokens > prompt.max_tokens) {
      refuse("min_tokens", fmt::format("is {}, but max_tokens allows only {}", sampling.min_tokens, prompt.max_tokens));
    }
  }
  if (sampling.min_tokens > 0 && !sampling.allowed_tokens.empty() &&
      std::ranges::includes(sampling.end_tokens, sampling.allowed_tokens)) {
    refuse("allowed_token_ids", "holds only tokens that end the output, so min_tokens cannot be met");
  }
}

void read_resumed_choices(const Field& field, GenerationRequest& request) {
  if (!request.reply.stream) field.refuse("is only allowed when stream is true");
  request.resumed.resize(request.choice_count());
  for (const Field& item : field.items(request.resumed.size())) {
    const int index = item.require("index").integer(0, request.choice_count() - 1);
    if (request.resumed[index]) item.refuse(fmt::format("repeats the index {}", index));
    request.resumed[index] =
        item.require("token_ids").tokens(request.model->options.vocabulary_size, request.prompt_of(index).max_tokens);
  }
}

}  // namespace

void read_settings(const Field& body, GenerationRequest& request) {
  if (const auto field = body.find("n")) request.choices_per_prompt = field->integer(1, kMaxChoicesPerPrompt);
  refuse_missing_features(body, request.choices_per_prompt);
  read_distribution(body, request.model->options.sampling, request.sampling);
  read_token_filters(body, *request.model, request.sampling);
  read_stop_rules(body, request);
  read_reply_options(body, request);
  if (const auto field = body.find("seed")) {
    request.sampling.seed = field->bits();
    request.seeded = field->json().get<double>() != -1;  // vLLM's spelling of "no seed"
  }
  if (const auto field = body.find("estafet_spare_seed")) request.spare_seed = field->bits();
  if (const auto field = body.find("priority")) request.priority = field->integer(std::numeric_limits<int>::min());
  if (const auto field = body.find("cache_salt")) request.cache_salt = read_cache_salt(*field);

  // Proxies leave the client's values of these in a prefill leg.
  if (request.transfer.is_prefill()) {
    request.choices_per_prompt = 1;
    request.sampling.min_tokens = 0;
  }
}

std::optional<int> read_logprob_count(const Field& body, std::string_view name, const ApiOptions& options) {
  const std::optional<Field> field = body.find(name);
  if (!field) return std::nullopt;
  const bool unlimited = options.max_logprobs < 0;
  const int count = field->integer(unlimited ? -1 : 0);
  if (!unlimited && count > options.max_logprobs) {
    field->refuse(fmt::format("is {}, but --max-logprobs allows at most {}", count, options.max_logprobs));
  }
  return count < 0 ? options.vocabulary_size : std::min(count, options.vocabulary_size);
}

void finish_request(const Field& body, GenerationRequest& request) {
  check_min_tokens(request);
  check_reply_size(body, request);
  if (const auto field = body.find("estafet_resume"); field && !request.transfer.is_prefill()) {
    read_resumed_choices(*field, request);
  }
}

}  // namespace estafet::api
