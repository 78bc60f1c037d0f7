#include "cli/serving_stack.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/system_memory.h"
#include "checkpoint/weights.h"
#include "cli/model_files.h"
#include "engine/local_engine.h"
#include "net/ucx_transport.h"

namespace estafet {
namespace {

GenerationConfig chosen_generation_config(const Flags& flags, const ModelFiles& files) {
  const std::string source = flags.text("generation-config");
  const Json overrides = flags.json("override-generation-config");
  if (source == "auto" || source == "vllm") {
    return read_generation_config(files.path, files.config, overrides, source == "auto");
  }
  std::error_code unreadable;
  if (!std::filesystem::exists(std::filesystem::path(source) / "generation_config.json", unreadable)) {
    fail(ErrorKind::kNotFound,
         "--generation-config takes auto, vllm or a folder with a generation_config.json, not '{}'", source);
  }
  return read_generation_config(source, files.config, overrides);
}

void apply_generation_config(const GenerationConfig& generation, const ModelText& text, ApiOptions& api) {
  SamplingDefaults& sampling = api.sampling;
  sampling.temperature = static_cast<float>(generation.temperature.value_or(sampling.temperature));
  sampling.top_k = generation.top_k.value_or(sampling.top_k);
  sampling.top_p = static_cast<float>(generation.top_p.value_or(sampling.top_p));
  sampling.min_p = static_cast<float>(generation.min_p.value_or(sampling.min_p));
  sampling.repetition_penalty = static_cast<float>(generation.repetition_penalty.value_or(sampling.repetition_penalty));
  sampling.max_tokens = generation.max_new_tokens;

  api.end_tokens = generation.end_tokens;
  const std::string eos = text.chat_template.eos_token();
  const auto token = text.tokenizer && !eos.empty() ? text.tokenizer->find_token(eos) : std::nullopt;
  if (token && std::ranges::count(api.end_tokens, *token) == 0) api.end_tokens.push_back(*token);
  std::erase_if(api.end_tokens, [&](TokenId id) { return id < 0 || id >= api.vocabulary_size; });
}

// Without this check the kernel would end the process during the load, with no message.
MemoryFacts measure_memory(const ModelSummary& model, const CpuOptions& options) {
  const int64_t available = available_memory_bytes();
  const double parameter_bytes = bytes_per_weight(options, /*sensitive=*/false);
  if (static_cast<double>(model.cost.parameters) * parameter_bytes > static_cast<double>(available)) {
    fail(ErrorKind::kTooLarge,
         "the model's {} parameters take {:.2g} bytes each with --dtype {} and --quantization {}, and only {} of "
         "memory is available",
         model.cost.parameters, parameter_bytes, name_of(options.dtype), name_of(options.quantization),
         format_bytes(available));
  }
  return {.available_bytes = available};
}

// All settings that change the values in the cache.
std::string describe_precision(const CpuOptions& options) {
  std::string text(name_of(options.dtype));
  if (options.quantization != Quantization::kNone) text += fmt::format("-{}", name_of(options.quantization));
  return options.float8_cache ? text + "-kv-fp8" : text;
}

LoadedModel load_chosen_weights(const Flags& flags, const ModelFiles& files, Backend& backend) {
  fetch_weights(flags);
  const Time start = Clock::now();
  const auto weights = open_chosen_weights(flags, files);
  LoadedModel loaded = load_model(files.config, *weights, backend);
  log_info("Loaded {} ({}, {:.1f}M parameters) in {:.1f} s", flags.text("model"), files.summary.architecture,
           static_cast<double>(files.summary.cost.parameters) / 1e6, to_seconds(Clock::now() - start));
  return loaded;
}

// Without snapshots, a model with state has no prefix to resume from.
void apply_snapshot_mode(const Flags& flags, std::span<const PartShare> parts, EngineOptions& engine) {
  if (!flags.given("mamba-cache-mode")) return;
  if (std::ranges::none_of(parts, [](const PartShare& share) { return share.part.retention == Retention::kState; })) {
    log_warning("--mamba-cache-mode has no effect: the model has no recurrent state");
  } else if (flags.text("mamba-cache-mode") == "none") {
    engine.prefix_caching = false;
  } else if (!engine.prefix_caching) {
    log_warning("--mamba-cache-mode has no effect: prefix caching is off");
  }
}

std::string describe_pool(const PoolLayout& pool, int block_size) {
  if (pool.retention == Retention::kState)
    return fmt::format("{} states of {}", pool.pages, format_bytes(pool.page_bytes));
  return fmt::format("{} {}pages of {} tokens", pool.pages, pool.retention == Retention::kWindow ? "window " : "",
                     block_size);
}

void report_cache_size(const CacheSize& size, const CacheSettings& settings, const MemoryFacts& memory) {
  const CacheLayout cache = make_layout(memory.parts, size.cache);
  const int64_t staging_bytes = make_layout(memory.parts, size.staging).budget;
  std::string pools;
  for (const PoolLayout& pool : cache.pools)
    pools += (pools.empty() ? "" : " or ") + describe_pool(pool, cache.block_size);
  log_info("KV cache: {} ({}), set by {}; requests may have {} tokens", pools, format_bytes(cache.budget),
           settings.source, size.max_model_len);
  if (size.staging.pages > 0) log_info("Staging pool: {} pages ({})", size.staging.pages, format_bytes(staging_bytes));
  if (size.max_model_len < settings.max_model_len) {
    log_warning("--max-model-len is lowered from {} to {}, which is all that the cache holds; raise {} for more",
                settings.max_model_len, size.max_model_len, settings.source);
  }
  const int64_t total = memory.weight_bytes + cache.budget + staging_bytes;
  if (total > memory.available_bytes) {
    log_warning("Weights and cache take {} once full, and only {} of memory is available; lower {}",
                format_bytes(total), format_bytes(memory.available_bytes), settings.source);
  }
}

}  // namespace

ServingStack start_serving_stack(const Flags& flags, ServeSettings settings, http::EventLoop& loop) {
  ServingStack stack;
  const std::string precision = describe_precision(settings.backend);
  if (settings.backend.threads == 0) settings.backend.threads = default_thread_count();
  stack.backend = make_cpu_backend(settings.backend);
  std::unique_ptr<Transport> transport;
  if (settings.transfer) transport = make_ucx_transport(settings.transfer->transport);

  const ModelFiles files = find_model_files(flags);
  settings.cache.max_model_len = requested_model_length(flags, files.config.context_length);
  settings.api.vocabulary_size = files.summary.vocabulary_size;
  ModelText text = load_model_text(flags, files);
  apply_generation_config(chosen_generation_config(flags, files), text, settings.api);

  MemoryFacts memory = measure_memory(files.summary, with_stored_quantization(settings.backend, flags, files));
  LoadedModel loaded = load_chosen_weights(flags, files, *stack.backend);
  stack.model = std::move(loaded.model);
  memory.weight_bytes = stack.backend->weight_bytes();
  log_info("Kernels: {}, {}, threads: {}, weights: {}", stack.backend->arithmetic(), precision,
           settings.backend.threads, format_bytes(memory.weight_bytes));

  memory.parts = stack.model->cache_parts();
  const CacheSize size = choose_cache_size(settings.cache, memory);
  report_cache_size(size, settings.cache, memory);
  settings.engine.geometry.pages = size.cache.pages;
  settings.engine.geometry.budget = size.cache.budget;
  apply_snapshot_mode(flags, memory.parts, settings.engine);
  settings.api.max_model_len = size.max_model_len;
  if (settings.transfer) {
    TransferOptions& transfer = settings.engine.transfer.emplace(settings.transfer->options);
    transfer.identity = fmt::format("{}-{}", loaded.identity, precision);
    transfer.arithmetic = stack.backend->arithmetic();
    transfer.host_pages = size.staging.pages;
    transfer.host_budget = size.staging.budget;
  }

  stack.metrics = std::make_unique<Metrics>(MetricsOptions{.model_name = settings.api.served_names.front(),
                                                           .max_model_len = size.max_model_len,
                                                           .block_size = settings.cache.block_size,
                                                           .prefix_caching = settings.engine.prefix_caching});
  stack.engine = start_engine(*stack.model, settings.engine, stack.metrics->rank(0), std::move(transport));
  stack.api = std::make_unique<Api>(loop, *stack.engine, *stack.metrics, std::move(settings.api),
                                    std::move(text.tokenizer), std::move(text.chat_template));
  return stack;
}

}  // namespace estafet
