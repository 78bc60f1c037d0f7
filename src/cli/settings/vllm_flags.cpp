#include "cli/settings/vllm_flags.h"

#include <initializer_list>
#include <utility>

namespace estafet {
namespace {

void add_group(FlagTable& table, FlagSupport support, const std::string& reason, std::initializer_list<Flag> flags) {
  for (Flag flag : flags) {
    flag.support = support;
    flag.help = reason;
    table.push_back(std::move(flag));
  }
}

void add_ignored_flags(FlagTable& table) {
  using enum FlagKind;
  const auto ignore = [&](const std::string& reason, std::initializer_list<Flag> flags) {
    add_group(table, FlagSupport::kIgnored, reason, flags);
  };
  ignore("each device has one set of kernels, and makes its graphs as steps repeat",
         {{"attention-backend"},
          {.name = "attention-config", .kind = kJson, .short_name = "ac"},
          {.name = "compilation-config", .kind = kJson, .short_name = "cc"},
          {.name = "optimization-level", .short_name = "O"},
          {"cudagraph-capture-sizes", kList},
          {"cuda-graph-sizes", kList},
          {"max-cudagraph-capture-size"},
          {"max-seq-len-to-capture"},
          {"disable-cascade-attn", kSwitch},
          {"disable-custom-all-reduce", kSwitch},
          {"disable-nccl-for-dp-synchronization", kSwitch},
          {"enable-flashinfer-autotune", kSwitch},
          {"moe-backend"}});
  ignore("weights stay on their device", {{"enable-sleep-mode", kSwitch}});
  ignore("a server has one HTTP front end, and starts its own workers",
         {{.name = "data-parallel-backend", .short_name = "dpb"},
          {.name = "api-server-count", .kind = kInteger, .short_name = "asc"},
          {"distributed-executor-backend"},
          {"disable-frontend-multiprocessing", kSwitch},
          {"max-parallel-loading-workers", kInteger}});
  ignore("recurrent state is always float32", {{"mamba-cache-dtype"}, {"mamba-ssm-cache-dtype"}});
  ignore("each kind of cache always has a pool of its own",
         {{"disable-hybrid-kv-cache-manager", kSwitch}, {"mamba-block-size", kInteger}});
  ignore("only text is served",
         {{"limit-mm-per-prompt"}, {"mm-processor-cache-gb", kNumber}, {"skip-mm-profiling", kSwitch}});
  ignore("a checkpoint's code is never run", {{"trust-remote-code", kSwitch}, {"model-impl"}});
  ignore("weights have one loader", {{"safetensors-load-strategy"}, {"use-tqdm-on-load", kSwitch}});
  ignore("a preempted request is recomputed", {{"swap-space", kNumber}, {"preemption-mode"}});
  ignore("prefill is always chunked, by --max-num-batched-tokens", {{"enable-chunked-prefill", kSwitch}});
  ignore("priorities always apply, and equal ones run in order of arrival",
         {{.name = "scheduling-policy", .choices = {"fcfs", "priority"}}});
  ignore("there is one scheduler", {{"async-scheduling", kSwitch},
                                    {"num-scheduler-steps", kInteger},
                                    {"max-num-partial-prefills", kInteger},
                                    {"max-long-partial-prefills", kInteger}});
  ignore("each token is sent as soon as it exists", {{"stream-interval", kInteger}});
  ignore("prefixes are always hashed with SHA-256", {{"prefix-caching-hash-algo"}});
  ignore("the template decides the form of a message's content", {{"chat-template-content-format"}});
  ignore("VLLM_LOGGING_LEVEL and --enable-log-requests set what is logged, and /metrics has the statistics",
         {{"disable-log-requests", kSwitch},
          {"enable-log-outputs", kSwitch},
          {"uvicorn-log-level"},
          {"enable-server-load-tracking", kSwitch}});
}

void add_refused_flags(FlagTable& table) {
  using enum FlagKind;
  const auto refuse = [&](const std::string& reason, std::initializer_list<Flag> flags) {
    add_group(table, FlagSupport::kRefused, reason, flags);
  };
  refuse("a context is not divided among ranks; use -tp or -pp",
         {{.name = "decode-context-parallel-size", .kind = kInteger, .default_value = "1", .short_name = "dcp"},
          {.name = "prefill-context-parallel-size", .kind = kInteger, .default_value = "1", .short_name = "pcp"}});
  refuse("an fp8 cache always has a scale for each token and head", {{"calculate-kv-scales", kSwitch}});
  refuse("routes are served over TCP, at the root, as they are", {{"uds"}, {"root-path"}, {"middleware", kList}});
  refuse("only the built-in parsers can be used", {{"tool-parser-plugin"}, {"reasoning-parser-plugin"}});
  refuse("adapters are not loaded; merge them into the checkpoint",
         {{"enable-lora", kSwitch}, {"lora-modules", kList}, {"max-loras"}, {"max-lora-rank"}});
  refuse("logprobs always come from the raw logits", {{"logprobs-mode", kText, "raw_logprobs"}});
  refuse("only config.json is read",
         {{.name = "config-format", .default_value = "auto", .harmless = {"hf"}}, {"hf-config-path"}});
  refuse("set it with --hf-overrides", {{"rope-scaling", kJson}, {"rope-theta"}, {"disable-sliding-window", kSwitch}});
  refuse("set the variable HF_TOKEN instead", {{"hf-token"}});
  refuse("models only generate text from tokens",
         {{.name = "runner", .default_value = "auto", .harmless = {"generate"}},
          {.name = "task", .default_value = "auto", .harmless = {"generate"}},
          {"enable-prompt-embeds", kSwitch}});
  refuse("a reply's role is always assistant", {{"response-role", kText, "assistant"}});
  refuse("ask for it in each request",
         {{"return-tokens-as-token-ids", kSwitch}, {"enable-force-include-usage", kSwitch}});
}

}  // namespace

FlagTable inactive_vllm_flags() {
  FlagTable table;
  add_ignored_flags(table);
  add_refused_flags(table);
  return table;
}

}  // namespace estafet
