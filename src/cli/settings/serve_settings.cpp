#include "cli/settings/serve_settings.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "cli/flags/environment.h"
#include "cli/settings/api_settings.h"
#include "cli/settings/connectors.h"
#include "cli/settings/device_settings.h"
#include "cli/settings/event_config.h"
#include "cli/settings/image_flags.h"
#include "cli/settings/lora_flags.h"

namespace estafet {
namespace {

constexpr int kBlockSizeUnit = 16;

void check_combinations(const Flags& flags) {
  if (flags.text("model").empty()) {
    fail(ErrorKind::kInvalid,
         "no model is named: give a folder, a GGUF file or a Hugging Face id as the first argument, or --model");
  }
  if (flags.integer("block-size") % kBlockSizeUnit != 0) {
    fail(ErrorKind::kInvalid, "--block-size must be a multiple of {}, not {}", kBlockSizeUnit,
         flags.integer("block-size"));
  }
  if (flags.given("prefix-match-unit") && flags.integer("block-size") % flags.integer("prefix-match-unit") != 0) {
    fail(ErrorKind::kInvalid, "--prefix-match-unit must divide --block-size {}, and {} does not",
         flags.integer("block-size"), flags.integer("prefix-match-unit"));
  }
  if (flags.given("max-model-len") && flags.integer("max-model-len") == 0) {
    fail(ErrorKind::kInvalid, "--max-model-len must be positive, or -1 or auto to fit the cache");
  }
}

CacheSettings read_cache_settings(const Flags& flags) {
  constexpr double kGibibyte = 0x1p30;
  CacheSettings cache{.share = flags.number("gpu-memory-utilization"),
                      .share_given = flags.given("gpu-memory-utilization"),
                      .source = "--gpu-memory-utilization",
                      .block_size = flags.integer("block-size"),
                      .max_sequences = flags.integer("max-num-seqs")};
  cache.on_gpu = uses_gpu(flags);
  if (cache.on_gpu && !cache.share_given) cache.share = kDefaultGpuShare;
  if (flags.given("num-gpu-blocks-override")) {
    cache.pages = flags.integer("num-gpu-blocks-override");
    cache.source = "--num-gpu-blocks-override";
  } else if (flags.given("kv-cache-memory-bytes")) {
    cache.bytes = flags.size("kv-cache-memory-bytes");
    cache.source = "--kv-cache-memory-bytes";
  } else if (const auto gibibytes = environment_positive("VLLM_CPU_KVCACHE_SPACE"); gibibytes && !cache.on_gpu) {
    cache.bytes = static_cast<int64_t>(std::min(*gibibytes * kGibibyte, kLargestExactInteger));
    cache.source = "VLLM_CPU_KVCACHE_SPACE";
  }
  cache.may_shorten = flags.given("max-model-len") ? flags.integer("max-model-len") < 0 : !cache.pages && !cache.bytes;
  return cache;
}

EngineOptions read_engine_options(const Flags& flags) {
  EngineOptions engine{.geometry = {.block_size = flags.integer("block-size")},
                       .max_batched_tokens = flags.integer("max-num-batched-tokens"),
                       .max_sequences = flags.integer("max-num-seqs"),
                       .long_prefill_threshold = flags.integer("long-prefill-token-threshold"),
                       .max_waiting = flags.integer("max-num-queued-reqs"),
                       .prefix_caching = flags.on("enable-prefix-caching"),
                       .prefix_match_unit = flags.integer("prefix-match-unit"),
                       .trace_file = flags.text("trace-file")};
  if (uses_gpu(flags) && !flags.given("max-num-batched-tokens")) engine.max_batched_tokens = kDefaultGpuStepTokens;
  if (const auto layout = environment_text("VLLM_KV_CACHE_LAYOUT")) {
    try {
      engine.geometry.order = parse_axis_order(*layout);
    } catch (const Error& error) {
      fail(error.kind(), "VLLM_KV_CACHE_LAYOUT: {}", error.what());
    }
  }
  return engine;
}

std::vector<std::string> settings_notices(const Flags& flags, const CacheSettings& cache) {
  std::vector<std::string> notices;
  const auto note_variable = [&](const char* name, std::string_view reason) {
    if (environment_text(name)) notices.push_back(fmt::format("{} has no effect: {}", name, reason));
  };
  const std::string dtype = flags.text("dtype");
  if (dtype == "float16" || dtype == "half") notices.push_back(fmt::format("--dtype {} runs as bfloat16", dtype));
  const std::string overridden = cache.source + " sets the cache's size";
  if (cache.pages || cache.bytes) flags.note_ignored({"gpu-memory-utilization"}, overridden, notices);
  if (cache.pages) flags.note_ignored({"kv-cache-memory-bytes"}, overridden, notices);
  if (cache.on_gpu || cache.pages || flags.given("kv-cache-memory-bytes")) {
    note_variable("VLLM_CPU_KVCACHE_SPACE", overridden);
  }
  if (flags.on("skip-tokenizer-init")) {
    flags.note_ignored({"tokenizer", "tokenizer-revision", "chat-template", "default-chat-template-kwargs",
                        "trust-request-chat-template", "trust-request-control-tokens", "tokenizer-mode",
                        "enable-auto-tool-choice", "tool-call-parser", "reasoning-parser"},
                       "--skip-tokenizer-init is set", notices);
  }
  if (flags.given("chat-template")) flags.note_ignored({"tokenizer-mode"}, "--chat-template is set", notices);
  note_variable("VLLM_CPU_OMP_THREADS_BIND", "use --threads and taskset");
  note_variable("VLLM_NIXL_ABORT_REQUEST_TIMEOUT", "kv_lease_duration sets how long KV is kept");
  return notices;
}

}  // namespace

ServeSettings read_serve_settings(const Flags& flags) {
  check_combinations(flags);
  ServeSettings settings{.backend = read_backend_options(flags),
                         .cache = read_cache_settings(flags),
                         .engine = read_engine_options(flags),
                         .api = read_api_options(flags)};
  settings.notices = settings_notices(flags, settings.cache);
  settings.gpu = read_gpu_options(flags, settings.notices);
  settings.parallel = read_parallel_settings(flags, settings.notices);
  const Topology& topology = settings.parallel.topology;
  settings.api.data_parallel_size = topology.replicas;
  settings.api.tensor_parallel_size = topology.tensor;
  settings.api.pipeline_parallel_size = settings.engine.pipeline_stages = topology.stages;
  settings.cache.pools_share = !settings.gpu || keeps_pages_whole(settings.engine.geometry.order);
  settings.cache.lookahead = settings.engine.scheduler().lookahead();
  const Json speculation = flags.json("speculative-config");
  settings.speculation = speculation.empty() ? default_speculation(settings.gpu.has_value())
                                             : read_speculative_config(speculation, settings.notices);
  if (settings.speculation) settings.engine.speculation = settings.speculation->engine_options();
  settings.engine.max_adapters = read_max_adapters(flags, settings.notices);
  settings.images = read_image_options(flags, settings.notices);
  settings.events = read_event_config(flags, settings.notices);
  const Connectors connectors = read_connectors(flags, settings.notices);
  settings.tiers = connectors.tiers;
  if (!settings.engine.prefix_caching && !settings.tiers) {
    flags.note_ignored({"prefix-match-unit"}, "prefix caching is off", settings.notices);
  }
  if (connectors.transfer) {
    const TransferConfig& transfer = settings.transfer.emplace(*connectors.transfer);
    settings.cache.staging = transfer.staging;
    settings.cache.staging_bytes = transfer.staging_bytes;
    settings.api.transfer_mode = transfer.mode;
    settings.api.moriio_params = transfer.moriio;
    settings.api.bidirectional_transfer = transfer.bidirectional;
    settings.api.conversation_lease_duration = transfer.options.conversation_lease_duration;
  }
  std::string& secret = settings.parallel.secret;
  secret = settings.transfer ? settings.transfer->transport.secret : environment_text(kSecretVariable).value_or("");
  if (secret.empty() && !settings.parallel.spans_hosts()) secret = random_hex(64);
  return settings;
}

void fit_block_size(const Flags& flags, int model_multiple, ServeSettings& settings) {
  const int multiple = std::lcm(kBlockSizeUnit, model_multiple);
  if (settings.cache.block_size % multiple == 0) return;
  if (flags.given("block-size")) {
    fail(ErrorKind::kInvalid, "--block-size must be a multiple of {} to hold this model's compressed rows, not {}",
         multiple, settings.cache.block_size);
  }
  settings.cache.block_size = settings.engine.geometry.block_size = settings.api.block_size = multiple;
}

int requested_model_length(const Flags& flags, int context_length) {
  const int length = flags.integer("max-model-len");
  if (length > context_length && !environment_switch("VLLM_ALLOW_LONG_MAX_MODEL_LEN")) {
    fail(
        ErrorKind::kInvalid,
        "--max-model-len {} is past the model's context of {} tokens; lower it, or set VLLM_ALLOW_LONG_MAX_MODEL_LEN=1",
        length, context_length);
  }
  return length > 0 ? length : context_length;
}

}  // namespace estafet
