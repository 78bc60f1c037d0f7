#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/settings/pooling_flags.h"
#include "cli/stack/device.h"
#include "cli/stack/model_loading.h"
#include "cli/stack/serving_stack.h"
#include "cli/stack/weight_placement.h"
#include "cli/stack/weight_sharing.h"
#include "engine/pooling_engine.h"
#include "model/pooling/loading.h"

namespace estafet {
namespace {

void check_pooling_flags(const Flags& flags, const ServeSettings& settings, const PoolingPlan& plan) {
  if (settings.parallel.has_workers()) {
    fail(ErrorKind::kUnsupported,
         "a pooling model runs on one rank: leave out -tp, -pp and -dp, and put several instances behind a router");
  }
  if (flags.on("enable-lora")) fail(ErrorKind::kUnsupported, "--enable-lora is not supported for a pooling model");
  flags.log_ignored({"kv-transfer-config", "kv-events-config", "kv-offloading-size", "enable-prefix-caching",
                     "prefix-match-unit", "mamba-cache-mode", "num-gpu-blocks-override", "gpu-memory-utilization"},
                    "a pooling model keeps no KV between steps");
  flags.log_ignored({"speculative-config", "generation-config", "override-generation-config", "max-logprobs", "seed",
                     "enable-auto-tool-choice", "tool-call-parser", "reasoning-parser"},
                    "a pooling model generates no text");
  flags.log_ignored({"long-prefill-token-threshold", "trace-file"}, "a pooling model has steps of its own");
  if (plan.is_encoder) {
    flags.log_ignored({"kv-cache-memory-bytes", "kv-cache-dtype", "block-size"}, "an encoder has no cache");
  }
  if (plan.task == PoolingTask::kEmbed) flags.log_ignored({"chat-template"}, "an embedder takes plain text");
  if (const auto name = plan.files.model.text("default_prompt_name")) {
    log_warning("The checkpoint's default prompt '{}' is not added: put it before each text", *name);
  }
}

// Rounding an encoder's weights would only cost precision on a CPU that cannot multiply bfloat16.
bool is_best_in_float32(const Flags& flags, const ModelFiles& files, const ServeSettings& settings,
                        const Backend& backend) {
  const std::string arithmetic = backend.arithmetic();
  const bool gains = arithmetic.find("bf16") != std::string::npos || arithmetic.find("amx") != std::string::npos;
  const bool quantized = settings.backend.quantization != Quantization::kNone || files.config.quantized_bits > 0;
  return files.pooling->is_encoder && flags.text("dtype") == "auto" && !settings.gpu && !gains && !quantized;
}

// sentence-transformers may stop short of the model's positions, at the length that it was trained for.
int pooling_model_length(const Flags& flags, const ModelFiles& files) {
  const PoolingPlan& plan = *files.pooling;
  const int most = files.config.context_length;
  if (const int asked = flags.integer("max-model-len"); asked > 0) {
    if (!plan.is_encoder || asked <= most) return requested_model_length(flags, most);
    fail(ErrorKind::kInvalid, "--max-model-len {} is past the {} tokens that the model has positions for", asked, most);
  }
  const std::optional<double> usual = plan.files.transformer.has("max_seq_length")
                                          ? plan.files.transformer.positive("max_seq_length")
                                          : plan.files.tokenizer.positive("model_max_length");
  return static_cast<int>(std::clamp<double>(usual.value_or(most), 1, most));
}

void find_label_tokens(const ModelText& text, PoolingPlan& plan) {
  for (const std::string& spelling : plan.label_spellings) {
    const std::optional<TokenId> token = text.tokenizer ? text.tokenizer->find_token(spelling) : std::nullopt;
    if (!token) {
      fail(ErrorKind::kInvalid, "classifier_from_token has '{}', which is no token of the tokenizer", spelling);
    }
    plan.label_tokens.push_back(*token);
  }
}

// sentence-transformers has kept the name of a cross-encoder's function in three places.
LabelActivation read_label_activation(const Settings& settings, const SentenceModules& files) {
  const std::optional<std::string> problem = settings.text("problem_type");
  std::optional<std::string> path = files.model.text("activation_fn");
  if (const auto saved = settings.object("sentence_transformers"); saved && !path) path = saved->text("activation_fn");
  if (!path) path = settings.text("sbert_ce_default_activation_function");
  if (!path) {
    if (problem == "regression") return LabelActivation::kNone;
    return problem == "multi_label_classification" ? LabelActivation::kSigmoid : LabelActivation::kSoftmax;
  }
  if (path->ends_with(".Identity")) return LabelActivation::kNone;
  if (path->ends_with(".Sigmoid")) return LabelActivation::kSigmoid;
  if (path->ends_with(".Softmax")) return LabelActivation::kSoftmax;
  fail(ErrorKind::kUnsupported, "the checkpoint's activation {} is not supported; Identity, Sigmoid and Softmax are",
       *path);
}

// A decoder's own template is one for chats, unless sentence-transformers says that it takes messages.
PairForm choose_pair_form(const Flags& flags, const Settings& settings, const PoolingPlan& plan,
                          const ModelText& text) {
  const std::optional<Settings> modalities = plan.files.transformer.object("modality_config");
  const bool takes_messages = flags.given("chat-template") || (modalities && modalities->has("message"));
  if (takes_messages && text.chat_template.has_template()) return PairForm::kTemplate;
  const bool separates =
      settings.flag("use_sep_token").value_or(settings.flag("use_pad_token").value_or(!plan.has_token_labels()));
  return separates ? PairForm::kSeparated : PairForm::kJoined;
}

void add_saved_template_variables(const SentenceModules& files, ApiOptions& api) {
  const std::optional<Settings> processing = files.transformer.object("processing_kwargs");
  const std::optional<Settings> saved = processing ? processing->object("chat_template") : std::nullopt;
  if (!saved) return;
  saved->require_text("chat_template", {"default"});
  api.default_chat_template_kwargs = dump_json(
      Settings(Json::parse(api.default_chat_template_kwargs), "").with_defaults(dump_json(saved->json())).json());
}

PoolingOptions describe_pooling(const Flags& flags, const Settings& settings, const PoolingPlan& plan,
                                const ModelText& text, int size) {
  const PoolingSettings asked = read_pooling_settings(flags);
  PoolingOptions options{.size = size, .lower_case = plan.files.transformer.flag("do_lower_case").value_or(false)};
  if (plan.task == PoolingTask::kEmbed) {
    if (asked.logit_mean || asked.logit_sigma) log_warning("logit_mean and logit_sigma have no effect on an embedder");
    options.activates = asked.activates.value_or(plan.files.modules.empty() || plan.files.find("Normalize") != nullptr);
    options.dimensions = asked.dimensions.value_or(plan.files.model.count("truncate_dim").value_or(0));
    if (options.dimensions > size) {
      fail(ErrorKind::kInvalid, "dimensions is {}, but the model's vectors have {}", options.dimensions, size);
    }
    options.allowed_dimensions = settings.integers("matryoshka_dimensions");
    if (options.allowed_dimensions.empty() && settings.flag("is_matryoshka") == false) {
      options.allowed_dimensions = {size};
    }
    return options;
  }
  if (asked.dimensions) log_warning("--pooler-config.dimensions has no effect on a classifier");
  options.labels = plan.has_classifier() ? read_labels(settings) : plan.label_spellings;
  if (count_of(options.labels) != size) options.labels = read_labels(Settings({{"num_labels", size}}, ""));
  options.activates = asked.activates.value_or(true);
  options.activation = read_label_activation(settings, plan.files);
  options.logit_mean = asked.logit_mean.value_or(0);
  options.logit_sigma = asked.logit_sigma.value_or(1);
  options.pair_form = choose_pair_form(flags, settings, plan, text);
  return options;
}

std::string summarize(const PoolingPlan& plan, const PoolingOptions& options) {
  if (!options.embeds()) {
    return fmt::format("{} pooling, {} label{}", name_of(plan.type), options.size, options.size == 1 ? "" : "s");
  }
  return fmt::format("{} pooling, {} dimensions, {}normalised", name_of(plan.type), options.size,
                     options.activates ? "" : "not ");
}

// All that changes an answer beside the model's own identity.
std::string digest_of(const PoolingOptions& options) {
  return to_hex(sha256(
      dump_json({options.labels, options.activates, options.lower_case, options.dimensions, options.allowed_dimensions,
                 options.activation, options.logit_mean, options.logit_sigma, options.pair_form})));
}

// Unless --max-model-len is given, halves the length until a decoder's cache fits.
PoolingLimits fit_limits(const Flags& flags, const ServeSettings& settings, const PoolingModel& model,
                         int64_t free_bytes) {
  const int64_t budget = settings.cache.bytes.value_or(free_bytes);
  PoolingLimits limits{settings.engine.max_batched_tokens, settings.engine.max_sequences, settings.api.max_model_len};
  while (model.cache_bytes(limits) > std::max<int64_t>(budget, 0)) {
    if (flags.integer("max-model-len") > 0 || limits.input_tokens <= limits.step_tokens) {
      fail(ErrorKind::kTooLarge,
           "the cache for one step takes {}, and it may have {}; lower --max-model-len or --max-num-batched-tokens",
           format_bytes(model.cache_bytes(limits)), format_bytes(budget));
    }
    limits.input_tokens /= 2;
  }
  if (limits.input_tokens < settings.api.max_model_len) {
    log_warning("--max-model-len is lowered from {} to {}, whose cache fits in {}", settings.api.max_model_len,
                limits.input_tokens, format_bytes(budget));
  }
  return limits;
}

}  // namespace

ServingStack start_pooling_stack(const Flags& flags, const ModelFiles& files, ServeSettings settings,
                                 ServingStack stack, http::EventLoop& loop) {
  PoolingPlan plan = *files.pooling;
  check_pooling_flags(flags, settings, plan);
  stack.publishers.clear();
  // The identity has the precision that was asked for, so that instances with equal flags match on any CPU.
  const std::string precision = describe_precision(settings.backend);
  if (is_best_in_float32(flags, files, settings, *stack.backend)) {
    settings.backend.dtype = DType::kFloat32;
    stack.backend = make_backend(settings);
  }
  ApiOptions& api = settings.api;
  api.max_model_len = pooling_model_length(flags, files);
  api.vocabulary_size = files.summary.vocabulary_size;
  api.transfer_mode = TransferMode::kNone;
  ModelText text = load_model_text(flags, files);
  find_label_tokens(text, plan);
  add_saved_template_variables(plan.files, api);

  const ExpertPlacement placement = choose_expert_placement(flags, files, settings);
  check_model_fits(flags, files, settings, placement);
  place_experts(*stack.backend, placement, settings.backend);
  const int64_t memory = settings.gpu ? describe_gpu(settings.gpu->device).free_bytes : device_memory_bytes(settings);
  fetch_weights(flags);
  const Time start = Clock::now();
  LoadedPoolingModel loaded = load_pooling_model(plan, files.config, settings.cache.block_size,
                                                 *open_chosen_weights(flags, files), *stack.backend);
  stack.pooling_model = std::move(loaded.model);
  log_load_time(flags, files, start);
  const int64_t taken = backend_bytes(*stack.backend, files.summary.cost, settings) - settle_shared_weights(settings);
  log_kernels(*stack.backend, settings.backend);

  const PoolingLimits limits = fit_limits(flags, settings, *stack.pooling_model, memory - taken);
  api.max_model_len = limits.input_tokens;
  api.pooling = describe_pooling(flags, files.config.settings, plan, text, stack.pooling_model->output_size());
  api.kv_identity = fmt::format("{}-{}-{:.16}", loaded.identity, precision, digest_of(*api.pooling));
  log_info("Serving as {}: {}; inputs may have {} tokens", api.pooling->embeds() ? "an embedder" : "a classifier",
           summarize(plan, *api.pooling), api.max_model_len);
  if (api.pooling->embeds() && plan.files.modules.empty() && !read_pooling_settings(flags).wishes.type) {
    log_warning("No modules.json says how this model pools, so {} is assumed; --pooler-config sets another",
                name_of(plan.type));
  }

  stack.metrics = std::make_unique<Metrics>(MetricsOptions{
      .model_name = api.served_names.front(), .max_model_len = api.max_model_len, .prefix_caching = false});
  stack.engine = std::make_unique<PoolingEngine>(*stack.pooling_model, limits, settings.engine.max_waiting,
                                                 stack.metrics->rank(0));
  stack.api = std::make_unique<Api>(loop, *stack.engine, *stack.metrics, std::move(api), std::move(text.tokenizer),
                                    std::move(text.chat_template));
  return stack;
}

}  // namespace estafet
