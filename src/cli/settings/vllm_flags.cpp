#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "cli/flags/text_parsing.h"
#include "cli/settings/serve_flags.h"

namespace estafet {
namespace {

// Flags by what follows them, with spaces between their names. `singles` are those of which there is more to say.
struct FlagNames {
  std::string_view switches;
  std::string_view values;
  std::string_view lists;
  std::string_view objects;
  std::vector<Flag> singles;
};

class InactiveFlags {
 public:
  void ignore(std::string_view reason, const FlagNames& names) { add(FlagSupport::kIgnored, reason, names); }
  void refuse(std::string_view reason, const FlagNames& names) { add(FlagSupport::kRefused, reason, names); }
  const FlagTable& table() const { return table_; }

 private:
  void add(FlagSupport support, std::string_view reason, const FlagNames& names) {
    using enum FlagKind;
    FlagTable flags = names.singles;
    for (const auto& [kind, words] : {std::pair{kSwitch, names.switches}, std::pair{kText, names.values},
                                      std::pair{kList, names.lists}, std::pair{kJson, names.objects}}) {
      if (words.empty()) continue;
      for (std::string& name : split(words, ' ')) flags.push_back({std::move(name), kind});
    }
    for (Flag& flag : flags) {
      flag.support = support;
      flag.help = reason;
      table_.push_back(std::move(flag));
    }
  }

  FlagTable table_;
};

void add_loading_flags(InactiveFlags& flags) {
  flags.ignore("a checkpoint's code is never run",
               {.switches = "trust-remote-code", .values = "model-impl code-revision"});
  flags.ignore("weights have one loader, which fetches only the files that it needs",
               {.switches = "use-tqdm-on-load release-weight-page-cache shuffle-safetensors-files "
                            "allow-deprecated-quantization enable-ep-weight-filter",
                .values = "safetensors-load-strategy safetensors-prefetch-num-threads safetensors-prefetch-block-size "
                          "pt-load-map-location max-parallel-loading-workers",
                .lists = "ignore-patterns",
                .objects = "model-loader-extra-config model-share-config engram-config"});
  flags.ignore("config.json is read, and a checkpoint without one does not load",
               {.singles = {{.name = "config-format", .choices = {"auto", "hf", "mistral"}}}});
  flags.refuse("the config.json beside the weights is read; change it with --hf-overrides",
               {.switches = "disable-sliding-window", .values = "hf-config-path"});
  flags.refuse("--quantization rounds all the linear layers alike", {.objects = "quantization-config"});
  flags.refuse("weights do not change once they are loaded", {.objects = "weight-transfer-config"});
  flags.refuse("no diffusion model is supported",
               {.singles = {{.name = "diffusion-config", .kind = FlagKind::kJson, .short_name = "dc"}}});
}

void add_device_flags(InactiveFlags& flags) {
  using enum FlagKind;
  flags.ignore(
      "each device has one set of kernels, and makes its graphs as steps repeat",
      {.switches = "disable-cascade-attn enable-flashinfer-autotune monokernel use-replayssm use-fp64-gumbel "
                   "kv-sharing-fast-prefill enable-flash-late-interaction jit-monitor-verbose",
       .values = "attention-backend moe-backend linear-backend mamba-backend mamba-prefill-backend mamba-ssu-algorithm "
                 "gdn-prefill-backend kda-prefill-backend kda-decode-backend sparse-indexer-topk-backend "
                 "replayssm-buffer-len max-cudagraph-capture-size max-seq-len-to-capture performance-mode "
                 "jit-monitor-mode",
       .lists = "cudagraph-capture-sizes cuda-graph-sizes",
       .objects = "kernel-config ir-op-priority additional-config",
       .singles = {{.name = "attention-config", .kind = kJson, .short_name = "ac"},
                   {.name = "compilation-config", .kind = kJson, .short_name = "cc"},
                   {.name = "optimization-level", .short_name = "O"}}});
  flags.ignore("there is no sleep mode: weights stay on their device",
               {.switches = "enable-sleep-mode sleep-mode-offload-cudagraph enable-cumem-allocator "
                            "enable-nccl-comm-suspend checkpoint-prepare-on-startup",
                .values = "sleep-mode-backend",
                .lists = "sleep-preserve-parameter-names"});
  flags.ignore("only experts are left to the CPU, by --cpu-offload-gb",
               {.values = "offload-backend offload-group-size offload-num-in-group offload-prefetch-step",
                .lists = "cpu-offload-params offload-params"});
  flags.ignore("ranks divide the NUMA nodes by themselves; numactl or taskset confines a server",
               {.switches = "numa-bind", .lists = "numa-bind-nodes numa-bind-cpus"});
  flags.refuse("choose the GPUs with CUDA_VISIBLE_DEVICES", {.values = "device-ids"});
}

void add_rank_flags(InactiveFlags& flags) {
  flags.ignore("a server has one HTTP front end, and starts its own workers",
               {.switches = "disable-frontend-multiprocessing ray-workers-use-nsight enable-shm-tensor-arena",
                .values = "distributed-executor-backend renderer-num-workers",
                .singles = {{.name = "data-parallel-backend", .short_name = "dpb"},
                            {.name = "api-server-count", .short_name = "asc"}}});
  flags.ignore("a context is not divided among ranks; -tp and -pp divide the cache",
               {.switches = "dcp-q-replicate",
                .values = "dcp-comm-backend dcp-kv-cache-interleave-size cp-kv-cache-interleave-size",
                .singles = {{.name = "decode-context-parallel-size", .short_name = "dcp"},
                            {.name = "prefill-context-parallel-size", .short_name = "pcp"}}});
  flags.ignore("ranks have one way to divide a step and to exchange its results",
               {.switches = "disable-custom-all-reduce disable-nccl-for-dp-synchronization enable-hc-sp enable-dbo "
                            "enable-batch-sharded-sampling",
                .values = "ubatch-size dbo-decode-token-threshold dbo-prefill-token-threshold dbo-schedule "
                          "dp-sync-interval pp-microbatch-min-tokens"});
  flags.ignore("experts stay on the ranks that load them",
               {.switches = "enable-eplb enable-elastic-ep",
                .values = "expert-placement-strategy elastic-ep-max-dp-size",
                .objects = "eplb-config"});
  flags.ignore("a server stops when a rank dies or falls silent, and --distributed-timeout-seconds bounds its start",
               {.switches = "enable-fault-tolerance",
                .values = "cpu-distributed-timeout-seconds all2all-timeout-seconds "
                          "data-parallel-coordinator-startup-timeout-seconds",
                .objects = "fault-tolerance-config watchdog-config"});
  flags.refuse(
      "a server has one port; start one for each rank, with --data-parallel-rank",
      {.values = "headless-client-handshake-address",
       .singles = {{.name = "data-parallel-multi-port-external-lb", .kind = FlagKind::kSwitch, .short_name = "dpm"}}});
  flags.ignore("it concerns --data-parallel-multi-port-external-lb",
               {.values = "data-parallel-supervisor-port dp-supervisor-probe-interval-s dp-supervisor-probe-timeout-s "
                          "dp-supervisor-probe-failure-threshold"});
}

void add_cache_and_scheduler_flags(InactiveFlags& flags) {
  flags.ignore("recurrent state is always float32", {.switches = "enable-mamba-cache-stochastic-rounding",
                                                     .values = "mamba-cache-dtype mamba-ssm-cache-dtype "
                                                               "mamba-cache-philox-rounds"});
  flags.ignore(
      "each kind of cache has a pool of its own, which takes memory as it fills",
      {.switches = "disable-hybrid-kv-cache-manager enable-extensible-kv-cache", .values = "mamba-block-size"});
  flags.ignore("windows and states are kept near a prompt's end, and where prompts part",
               {.switches = "enable-mamba-shared-prefix-checkpoint swa-bounded-replay",
                .values = "prefix-cache-retention-interval"});
  flags.ignore("an fp8 cache always has a scale for each token and head", {.switches = "calculate-kv-scales"});
  flags.refuse("--kv-cache-dtype applies to every layer", {.lists = "kv-cache-dtype-skip-layers"});
  flags.ignore("prefixes are always hashed with SHA-256", {.values = "prefix-caching-hash-algo"});
  flags.ignore("a preempted request is recomputed", {.values = "swap-space preemption-mode"});
  flags.ignore("prefill is always chunked, by --max-num-batched-tokens",
               {.switches = "enable-chunked-prefill long-prefill-token-threshold-adaptive",
                .values = "max-num-scheduled-tokens max-num-partial-prefills max-long-partial-prefills"});
  flags.ignore("priorities always apply, and equal ones run in order of arrival",
               {.values = "cache-aware-admission-window cache-aware-admission-threshold",
                .singles = {{.name = "scheduling-policy", .choices = {"fcfs", "priority"}}}});
  flags.ignore("there is one scheduler, which admits up to --max-num-seqs sequences as their pages come free",
               {.switches = "async-scheduling scheduler-reserve-full-isl enable-prefill-hold",
                .values = "async-scheduling-depth num-scheduler-steps max-num-active-seqs max-num-inflight-kv-loads "
                          "max-async-kv-loads-per-step watermark prefill-schedule-interval prefill-hold-ttft-weight "
                          "prefill-hold-max-wait"});
  flags.refuse("the queue is bounded by --max-num-queued-reqs", {.values = "max-num-queued-tokens"});
}

void add_media_flags(InactiveFlags& flags) {
  flags.ignore("a request can never name a file of the server's", {.values = "allowed-local-media-path"});
  flags.ignore("video is not served", {.values = "video-pruning-rate video-pruning-method"});
  flags.ignore("it tunes how vLLM prepares, caches and encodes media",
               {.switches = "skip-mm-profiling disable-chunked-mm-input disable-mm-preprocessor-cache "
                            "mm-device-do-normalize mm-encoder-fp8-scale-save-every-wrap",
                .values = "mm-encoder-tp-mode mm-encoder-attn-backend mm-encoder-attn-dtype mm-encoder-fp8-scale-path "
                          "mm-encoder-fp8-scale-save-path mm-encoder-fp8-scale-save-margin mm-processor-cache-type "
                          "mm-processor-device mm-hasher-algorithm mm-shm-cache-max-object-size-mb "
                          "mm-shm-cache-buffer-name mm-tensor-ipc mm-ipc-gpu-memory-gb encoder-cache-size"});
  flags.refuse("video and audio are not served, and images have no such settings",
               {.singles = {{.name = "media-io-kwargs", .kind = FlagKind::kJson, .harmless = {"video", "audio"}}}});
  flags.ignore("every request is held to the same limits", {.switches = "trust-request-mm-kwargs"});
  flags.refuse("a request cannot bring embeddings or tensors",
               {.switches = "enable-prompt-embeds enable-mm-embeds", .objects = "mm-tensor-refs-config"});
  flags.refuse("an encoder is not served apart from its language model",
               {.switches = "mm-encoder-only", .objects = "ec-transfer-config ec-manager-config ec-events-config"});
}

void add_adapter_flags(InactiveFlags& flags) {
  flags.ignore("it tunes how vLLM stores and multiplies adapters",
               {.switches = "fully-sharded-loras specialize-active-lora",
                .values = "max-cpu-loras lora-dtype lora-split-k-reduction lora-extra-vocab-size"});
  flags.refuse("an adapter cannot be applied in part, or to experts, embeddings, classifiers or an image encoder",
               {.switches = "enable-tower-connector-lora enable-lora-embedding-modules enable-mixed-moe-lora-format "
                            "enable-moe-shared-loras",
                .values = "max-expert-lora-rank max-lora-cls-labels",
                .lists = "lora-target-modules",
                .objects = "default-mm-loras"});
}

void add_answer_flags(InactiveFlags& flags) {
  using enum FlagKind;
  flags.ignore("the template decides the form of a message's content",
               {.switches = "interleave-mm-strings", .values = "chat-template-content-format"});
  flags.ignore("no Python is run, so the parser that is named must be built in",
               {.values = "tool-parser-plugin reasoning-parser-plugin"});
  flags.ignore("--reasoning-parser is enough", {.switches = "enable-reasoning"});
  flags.refuse("no Python is run", {.values = "worker-extension-cls scheduler-cls io-processor-plugin",
                                    .lists = "logits-processors middleware",
                                    .objects = "model-class-overrides",
                                    .singles = {{"worker-cls", kText, "auto"}}});
  flags.refuse("the client runs the tools, and never the server", {.values = "tool-server"});
  flags.refuse("set `strict` on each tool of a request", {.singles = {{"tool-strict-level", kText, "auto"}}});
  flags.refuse("the markers of reasoning are those of --reasoning-parser", {.objects = "reasoning-config"});
  flags.refuse("a request's reasoning effort reaches the template as it is",
               {.objects = "reasoning-effort-map", .singles = {{"anthropic-disabled-thinking-effort", kText, "auto"}}});
  flags.refuse("prompts come from the chat template; see --chat-template",
               {.switches = "enable-prompt-token-ids", .singles = {{"cohere-format", kText, "cmd4"}}});
  flags.refuse("give logit_bias or allowed_token_ids in each request", {.lists = "masked-token-ids"});
  flags.refuse("text is not watermarked", {.objects = "watermark-config"});
  flags.refuse("logprobs always come from the raw logits", {.singles = {{"logprobs-mode", kText, "raw_logprobs"}}});
  flags.refuse("a reply's role is always assistant", {.singles = {{"response-role", kText, "assistant"}}});
  flags.refuse("how tokens were routed and sampled is neither reported nor replayed",
               {.switches = "enable-return-routed-experts return-sampling-mask enable-trace-replay",
                .objects = "aux-output-config"});
}

void add_server_flags(InactiveFlags& flags) {
  using enum FlagKind;
  flags.ignore("a stream has an event for each token as soon as it exists, and nothing in between",
               {.values = "stream-interval sse-keep-alive-interval"});
  flags.ignore("replies have no system_fingerprint and no timings",
               {.switches = "enable-per-request-metrics",
                .values = "fingerprint-mode fingerprint-value per-request-spec-decode-metrics"});
  flags.ignore("the /render routes are always served, and /derender and /inference never",
               {.switches = "enable-scale-out"});
  flags.ignore("/load is always served", {.switches = "enable-server-load-tracking"});
  flags.ignore("there is no /docs or /cohere, and no plug-in adds a route",
               {.switches = "enable-offline-docs cohere-is-reasoning-model", .values = "endpoint-plugin-stop-timeout"});
  flags.refuse("only the HTTP API is served; --skip-tokenizer-init makes it take and give token ids",
               {.switches = "grpc tokens-only", .values = "grpc-port"});
  flags.refuse(
      "requests have fixed limits: 64 KiB of headers, 32 MiB of body and 8 MiB of text to tokenize",
      {.values = "max-tokenize-tokens",
       .singles = {{"h11-max-incomplete-event-size", kText, "4194304"}, {"h11-max-header-count", kText, "256"}}});
  flags.ignore("--log-level, --enable-log-requests and ESTAFET_LOG_FORMAT set what is logged, and how",
               {.switches = "disable-log-requests enable-log-outputs enable-log-deltas log-error-stack "
                            "aggregate-engine-logging enable-logging-iteration-details",
                .values = "uvicorn-log-level log-config-file",
                .objects = "logging-config"});
  flags.ignore("/metrics has a fixed set of series",
               {.switches = "kv-cache-metrics cudagraph-metrics enable-mfu-metrics",
                .values = "kv-cache-metrics-sample show-hidden-metrics-for-version",
                .objects = "custom-histogram-buckets"});
  flags.ignore("--trace-file records each step and its layers",
               {.switches = "enable-layerwise-nvtx-tracing", .objects = "profiler-config"});
  flags.ignore("variables that Estafet does not read are not checked", {.switches = "fail-on-environ-validation"});
}

// Flags that work by setting something else.
FlagTable vllm_shorthands() {
  const auto shorthand = [](const char* name, const std::string& target) {
    return Flag{.name = name, .help = "The same as --" + target, .same_as = target};
  };
  return {shorthand("device-memory-utilization", "gpu-memory-utilization"),
          shorthand("spec-method", "speculative-config.method"),
          shorthand("spec-model", "speculative-config.model"),
          shorthand("spec-tokens", "speculative-config.num_speculative_tokens"),
          shorthand("rope-scaling", "hf-overrides.rope_scaling"),
          shorthand("rope-theta", "hf-overrides.rope_theta"),
          {.name = "hf-token",
           .help = "Sets HF_TOKEN. Prefer the variable: any user of the machine can read a command line",
           .variable = "HF_TOKEN"},
          {.name = "log-level",
           .help = "Sets VLLM_LOGGING_LEVEL: debug, info, warning, error or critical",
           .variable = "VLLM_LOGGING_LEVEL"}};
}

void add_stand_ins(FlagTable& table) {
  const auto run_as = [&](std::string_view name, std::string_view values, const char* replacement, const char* reason) {
    const auto flag = std::ranges::find(table, name, &Flag::name);
    ESTAFET_CHECK(flag != table.end());
    for (std::string& value : split(values, ' ')) flag->stand_ins.push_back({std::move(value), replacement, reason});
  };
  run_as("load-format", "hf fastsafetensors instanttensor runai_streamer", "auto", "weights have one loader");
  run_as("load-format", "mistral", "auto", "the checkpoint's weights in the format of transformers are read");
  run_as("tokenizer-mode", "mistral", "auto",
         "the checkpoint's tokenizer.json and chat template make the prompts, which may differ from mistral-common's");
  run_as("tokenizer-mode", "glm5_next", "auto", "the checkpoint's tokenizer.json and chat template make the prompts");
  run_as("reasoning-parser", "nano_v3 super_v3", "nemotron_v3", "that is the built-in parser of this format");
  run_as("guided-decoding-backend", "outlines guidance lm-format-enforcer", "auto", "one engine enforces all grammars");
}

}  // namespace

FlagTable with_vllm_flags(FlagTable table) {
  InactiveFlags inactive;
  for (const auto add : {add_loading_flags, add_device_flags, add_rank_flags, add_cache_and_scheduler_flags,
                         add_media_flags, add_adapter_flags, add_answer_flags, add_server_flags}) {
    add(inactive);
  }
  add_stand_ins(table);
  return combine(combine(std::move(table), vllm_shorthands()), inactive.table());
}

}  // namespace estafet
