#include "cli/stack/model_loading.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "base/system_resources.h"
#include "cli/settings/device_settings.h"
#include "cli/stack/adapter_loading.h"
#include "cli/stack/drafter_loading.h"

namespace estafet {
namespace {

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
  if (pool.retention == Retention::kState) {
    return fmt::format("{} states of {}", pool.pages, format_bytes(pool.page_bytes));
  }
  return fmt::format("{} {}pages of {} tokens", pool.pages, pool.retention == Retention::kWindow ? "window " : "",
                     block_size);
}

void report_cache_size(const CacheSize& size, const CacheSettings& settings, const MemoryFacts& memory) {
  const CacheLayout cache = make_layout(memory.parts, size.cache);
  const int64_t staging_bytes = make_layout(memory.parts, size.staging).budget;
  std::string pools;
  for (const PoolLayout& pool : cache.pools) {
    pools += (pools.empty() ? "" : settings.pools_share ? " or " : " and ") + describe_pool(pool, cache.block_size);
  }
  log_info("KV cache: {} ({}), set by {}; requests may have {} tokens", pools, format_bytes(cache.budget),
           settings.source, size.max_model_len);
  if (size.staging.pages > 0) log_info("Staging pool: {} pages ({})", size.staging.pages, format_bytes(staging_bytes));
  if (size.max_model_len < settings.max_model_len) {
    log_warning("--max-model-len is lowered from {} to {}, which is all that the cache holds; raise {} for more",
                settings.max_model_len, size.max_model_len, settings.source);
  }
  const int64_t total =
      memory.weight_bytes + std::llround(static_cast<double>(cache.budget + staging_bytes) * memory.copies);
  if (total > memory.available_bytes && !settings.on_gpu) {
    log_warning("Weights and cache take {} once full, and only {} of memory is available; lower {}",
                format_bytes(total), format_bytes(memory.available_bytes), settings.source);
  }
}

}  // namespace

ModelFiles resolve_model_flags(Flags& flags) {
  follow_speculator(flags);
  note_unused_revisions(flags);
  if (uses_gpu(flags)) require_gpu(0);
  ModelFiles files = find_model_files(flags);
  // To refuse a tokenizer, a template or a drafter before the long download.
  const ModelText text = load_model_text(flags, files);
  if (!files.pooling) {
    ServeSettings settings = read_serve_settings(flags);
    check_draft_model(flags, settings, files, text);
  }
  flags = with_adapters_fetched(flags);
  fetch_weights(flags);
  pin_draft_model(flags);
  if (!flags.given("served-model-name")) flags.set("served-model-name", flags.text("model"));
  flags.set("model", files.path.string());
  if (files.tokenizer_path) flags.set("tokenizer", files.tokenizer_path->string());
  for (const char* spent : {"revision", "tokenizer-revision", "download-dir"}) flags.erase(spent);
  return files;
}

std::string describe_precision(const CpuOptions& options) {
  std::string text(name_of(options.dtype));
  if (options.quantization != Quantization::kNone) text += fmt::format("-{}", name_of(options.quantization));
  return options.float8_cache ? text + "-kv-fp8" : text;
}

void log_load_time(const Flags& flags, const ModelFiles& files, Time start) {
  log_info("Loaded {} ({}, {:.1f}M parameters) in {:.1f} s", flags.text("model"), files.summary.architecture,
           static_cast<double>(files.summary.cost.parameters) / 1e6, to_seconds(Clock::now() - start));
}

void log_kernels(const Backend& backend, const CpuOptions& options, int64_t drafter_bytes) {
  log_info("Kernels: {}, {}, threads: {}, weights: {}", backend.arithmetic(), describe_precision(options),
           options.threads, format_bytes(backend.weight_bytes() + drafter_bytes));
}

void settle_cache(const Flags& flags, std::vector<MemoryFacts> hosts, const std::string& identity,
                  const std::string& arithmetic, ServeSettings& settings) {
  const int64_t host_bytes = available_memory_bytes() / 2 / std::max(settings.parallel.local_ranks.size(), 1);
  for (MemoryFacts& host : hosts) host.host_bytes = host_bytes;
  const MemoryFacts& memory = *std::ranges::min_element(
      hosts, {}, [&](const MemoryFacts& host) { return choose_cache_size(settings.cache, host).cache.budget; });
  const CacheSize size = choose_cache_size(settings.cache, memory);
  report_cache_size(size, settings.cache, memory);
  settings.engine.geometry.pages = size.cache.pages;
  settings.engine.geometry.budget = size.cache.budget;
  apply_snapshot_mode(flags, memory.parts, settings.engine);
  settings.api.max_model_len = size.max_model_len;
  // The revision of int4's rounding. KV from weights that were rounded in another way must not match.
  const char* rounding = settings.backend.quantization == Quantization::kInt4 ? "-rounding-2" : "";
  const std::string kv_identity = fmt::format("{}-{}{}", identity, describe_precision(settings.backend), rounding);
  settings.api.kv_identity = kv_identity;
  if (std::optional<TierOptions>& tiers = settings.engine.tiers) {
    tiers->identity = kv_identity;
    tiers->arithmetic = arithmetic;
  }
  if (!settings.transfer) return;
  TransferOptions& transfer = settings.engine.transfer.emplace(settings.transfer->options);
  transfer.identity = kv_identity;
  transfer.arithmetic = arithmetic;
  transfer.host_pages = size.staging.pages;
  transfer.host_budget = size.staging.budget;
}

}  // namespace estafet
