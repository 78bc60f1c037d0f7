#include "cli/settings/serve_flags.h"

#include <algorithm>
#include <array>

#include "cli/settings/api_settings.h"
#include "cli/settings/device_settings.h"
#include "cli/settings/image_flags.h"
#include "cli/settings/lora_flags.h"
#include "cli/settings/parallel_settings.h"
#include "cli/settings/pooling_flags.h"

namespace estafet {
namespace {

constexpr double kLongestContext = 0x1p30;
constexpr std::array kHeadSettings{"served-model-name",
                                   "tokenizer",
                                   "tokenizer-revision",
                                   "gpu-memory-utilization",
                                   "kv-cache-memory-bytes",
                                   "num-gpu-blocks-override",
                                   "prefix-match-unit",
                                   "mamba-cache-mode",
                                   "max-num-queued-reqs",
                                   "long-prefill-token-threshold",
                                   "trace-file",
                                   "kv-transfer-config",
                                   "kv-offloading-size",
                                   "kv-events-config",
                                   "allowed-media-domains",
                                   "mm-processor-kwargs",
                                   "mm-processor-cache-gb"};

FlagTable model_flags() {
  using enum FlagKind;
  return {
      {"model", kText, "", "A folder, a GGUF file or a Hugging Face id; the same as the bare argument"},
      {"served-model-name", kList, "", "The names that requests may use; the first is reported (default: MODEL)"},
      {"revision", kText, "", "A branch, tag or commit on the hub"},
      {"download-dir", kText, "", "Where downloads go (default: the Hugging Face cache)"},
      {"tokenizer", kText, "", "A folder or an id with the tokenizer and the chat template (default: MODEL)"},
      {"tokenizer-revision", kText, "", "As --revision, for the tokenizer"},
      {"skip-tokenizer-init", kSwitch, "", "Load no tokenizer: prompts and replies are token ids"},
      {.name = "dtype",
       .default_value = "auto",
       .help = "Of the weights and the cache; auto, float16 and half run as bfloat16",
       .choices = {"auto", "bfloat16", "float32", "float", "float16", "half"}},
      {.name = "quantization",
       .default_value = "none",
       .help = "Rounds the weights to 8 or 4 bits as they load; a quantised checkpoint needs no flag, "
               "and the names of formats only check it",
       .choices = quantization_choices(),
       .short_name = "q"},
      {.name = "load-format",
       .default_value = "auto",
       .help = "dummy makes up the weights, and needs only config.json",
       .choices = {"auto", "safetensors", "gguf", "dummy"}},
      {"hf-overrides", kJson, "", "Values that replace those of config.json"},
      {"max-model-len", kSize, "",
       "The most tokens of prompt plus reply; -1 or auto fits the cache (default: the model's)", -1, kLongestContext},
  };
}

FlagTable engine_flags() {
  using enum FlagKind;
  return {
      device_flag(),
      {"enforce-eager", kSwitch, "", "On a GPU, launch each kernel by itself, and use no CUDA graphs"},
      {"cpu-offload-gb", kNumber, "",
       "The GiB of a mixture's experts that each GPU leaves to the CPU; by default, some if the model would not fit",
       0},
      {"threads", kInteger, "",
       "Compute threads of each rank (default: its share of the cores that the process may use)", 0, 1024},
      {"gpu-memory-utilization", kNumber, "0.5",
       "The share of the available memory for weights plus cache; on a GPU, of all its memory, and 0.92 by default", 0,
       1},
      {"kv-cache-memory-bytes", kSize, "", "The cache's size; overrides --gpu-memory-utilization", 1,
       kLargestExactInteger},
      {"num-gpu-blocks-override", kInteger, "", "The cache's size in pages; overrides both of the above", 1},
      {"block-size", kInteger, "16", "Tokens in a cache page: a multiple of 16", 16, 65536},
      {"kv-cache-dtype", kText, "auto", "fp8 (or fp8_e4m3) halves the cache's bytes; auto is the same as --dtype"},
      {"enable-prefix-caching", kSwitch, "true", "Reuse the cache of earlier prompts that start alike"},
      {"prefix-match-unit", kInteger, "", "Cached prefixes end on multiples of this (default: --block-size)", 1, 65536},
      {.name = "mamba-cache-mode",
       .default_value = "align",
       .help = "align keeps snapshots of recurrent state; with none, such a model has no prefix caching",
       .choices = {"align", "none"}},
      {"max-num-batched-tokens", kSize, "512", "The most tokens in one step; on a GPU the default is 2048", 1, 0x1p24},
      {"max-num-seqs", kInteger, "256", "The most sequences that run at once", 1, 0x1p20},
      {"max-num-queued-reqs", kInteger, "4096", "The most sequences that wait; more are refused", 1},
      {"long-prefill-token-threshold", kSize, "0", "The most tokens of one prompt in a step; 0 sets no limit"},
      {.name = "speculative-config",
       .kind = kJson,
       .help = "Guesses tokens and checks several in one step: ngram, suffix, draft_model, mtp, eagle, eagle3, dflash "
               "or none (default: ngram on the CPU)",
       .short_name = "sc"},
      {"trace-file", kText, "", "Writes each step and its layers to this file, for Perfetto"},
      {"kv-transfer-config", kJson, "", "Connectors: for split prefill and decode, and for host and disk tiers"},
      {"kv-offloading-size", kNumber, "", "GiB of host memory that keep KV beyond the cache", 0, 1e6},
      {.name = "kv-offloading-backend", .default_value = "native", .help = "What keeps it", .choices = {"native"}},
      {"kv-events-config", kJson, "", "Publishes what is cached, for cache-aware routers"},
  };
}

}  // namespace

FlagTable serve_flags() {
  FlagTable table;
  for (const auto part :
       {model_flags, engine_flags, parallel_flags, api_flags, parser_flags, pooling_flags, lora_flags, image_flags}) {
    table = combine(std::move(table), part());
  }
  return with_vllm_flags(std::move(table));
}

FlagTable head_flags() {
  FlagTable table = combine(combine(api_flags(), parser_flags()), lora_flags());
  for (const Flag& flag : combine(combine(model_flags(), engine_flags()), image_flags())) {
    if (std::ranges::count(kHeadSettings, flag.name) > 0) table.push_back(flag);
  }
  return table;
}

}  // namespace estafet
