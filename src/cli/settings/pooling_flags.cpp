#include "cli/settings/pooling_flags.h"

#include <string>

#include "base/error.h"
#include "base/json.h"
#include "cli/flags/config_object.h"

namespace estafet {
namespace {

std::optional<PoolingTask> task_named(std::string_view name) {
  if (name == "embed" || name == "embedding") return PoolingTask::kEmbed;
  if (name == "classify") return PoolingTask::kClassify;
  return std::nullopt;
}

PoolingWishes read_runner(const Flags& flags) {
  const std::string task = flags.text("task");
  PoolingWishes wishes{.task = task_named(flags.given("convert") ? flags.text("convert") : task)};
  const bool generates = flags.text("runner") == "generate" || task == "generate";
  const bool pools = flags.text("runner") == "pooling" || task == "score" || wishes.task;
  if (generates && pools) {
    fail(ErrorKind::kInvalid, "--runner, --convert and --task ask for both generation and pooling; leave one out");
  }
  if (generates || pools) wishes.pools = pools;
  return wishes;
}

// Older releases of vLLM have other names for some keys.
void read_pooler_config(ConfigObject config, PoolingSettings& settings) {
  constexpr double kLargestLogit = 1e30;
  for (const char* key : {"pooling_type", "seq_pooling_type"}) {
    const std::optional<std::string> name = config.choice(key, {"CLS", "LAST", "MEAN"});
    for (const PoolingType type : {PoolingType::kFirst, PoolingType::kLast, PoolingType::kMean}) {
      if (name == name_of(type)) settings.wishes.type = type;
    }
  }
  for (const char* key : {"normalize", "activation", "use_activation"}) {
    if (const std::optional<bool> activates = config.boolean(key)) settings.activates = activates;
  }
  if (const std::optional<std::string> task = config.choice("task", {"embed", "classify"})) {
    if (!settings.wishes.task) settings.wishes.task = task_named(*task);
  }
  settings.dimensions = config.integer("dimensions", 1);
  settings.logit_mean = config.number("logit_mean", -kLargestLogit, kLargestLogit);
  settings.logit_sigma = config.number("logit_sigma", 1 / kLargestLogit, kLargestLogit);
  if (config.boolean("enable_chunked_processing") == true || config.has("max_embed_len")) {
    fail(ErrorKind::kUnsupported, "{} and max_embed_len are not supported; cut long texts, or ask for truncation",
         config.path_of("enable_chunked_processing"));
  }
  config.refuse_unknown_keys();
}

}  // namespace

FlagTable pooling_flags() {
  return {
      {.name = "runner",
       .default_value = "auto",
       .help = "pooling gives embeddings or scores in place of text; auto goes by the checkpoint",
       .choices = {"auto", "generate", "pooling"}},
      {.name = "convert",
       .default_value = "auto",
       .help = "Serves the model as an embedder, or as a classifier or reranker; auto and none go by the checkpoint",
       .choices = {"auto", "none", "embed", "classify"}},
      {.name = "task",
       .default_value = "auto",
       .help = "The older spelling of --runner and --convert",
       .choices = {"auto", "generate", "embed", "embedding", "classify", "score"}},
      {"pooler-config", FlagKind::kJson, "",
       "Replaces the checkpoint's pooling: pooling_type, use_activation, dimensions, logit_mean and logit_sigma"},
      {"override-pooler-config", FlagKind::kJson, "", "The older spelling of --pooler-config"},
  };
}

PoolingSettings read_pooling_settings(const Flags& flags) {
  PoolingSettings settings{.wishes = read_runner(flags)};
  const std::string name = flags.given("pooler-config") ? "pooler-config" : "override-pooler-config";
  if (!flags.given(name)) return settings;
  const Json config = flags.json(name);
  read_pooler_config(ConfigObject(config, "--" + name), settings);
  return settings;
}

}  // namespace estafet
