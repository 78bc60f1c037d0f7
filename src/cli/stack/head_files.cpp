#include "cli/stack/head_files.h"

#include <cstring>
#include <string>
#include <system_error>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "checkpoint/hub.h"

namespace estafet {
namespace {

bool name_mentions(const std::string& name, const char* word) { return strcasestr(name.c_str(), word) != nullptr; }

bool has_config_file(const std::filesystem::path& folder) {
  std::error_code unknown;
  return std::filesystem::is_regular_file(folder / "config.json", unknown);
}

}  // namespace

std::filesystem::path find_drafter_checkpoint(const Flags& flags, const SpeculativeConfig& config, bool with_weights) {
  try {
    return resolve_model({.model = config.model,
                          .revision = config.revision,
                          .download_dir = flags.text("download-dir"),
                          .weights = with_weights && flags.text("load-format") != "dummy",
                          .tokenizer = false});
  } catch (const Error& error) {
    fail(error.kind(), "--speculative-config.model: {}", error.what());
  }
}

void recognize_head(const Flags& flags, SpeculativeConfig& config) {
  if (config.method != SpeculativeConfig::Method::kDraftModel) return;
  const std::filesystem::path folder = find_drafter_checkpoint(flags, config, /*with_weights=*/false);
  if (!has_config_file(folder)) return;
  std::optional<HeadMethod> method = declared_head_method(read_model_config(folder, Json()).settings);
  // The first EAGLE's config.json is a plain Llama's.
  if (!method && name_mentions(std::filesystem::path(config.model).filename(), "eagle-")) method = HeadMethod::kEagle;
  if (!method) return;
  config.method = SpeculativeConfig::Method::kHead;
  config.head = *method;
}

std::optional<HeadSource> describe_head(const Flags& flags, const std::optional<SpeculativeConfig>& config) {
  if (!config || config->method != SpeculativeConfig::Method::kHead) return std::nullopt;
  HeadSource source{.method = config->head};
  if (config->model.empty()) return source;
  source.config = read_model_config(find_drafter_checkpoint(flags, *config, /*with_weights=*/false), Json());
  return source;
}

void follow_speculator(Flags& flags) {
  const std::string name = flags.text("model");
  // The hub is asked only about a likely name, so that no other start waits for it twice.
  const bool likely = name_mentions(name, "specul") || name_mentions(name, "eagle") || name_mentions(name, "dflash");
  if (!likely && !has_config_file(name)) return;
  const std::filesystem::path folder = resolve_model({.model = name,
                                                      .revision = flags.text("revision"),
                                                      .download_dir = flags.text("download-dir"),
                                                      .weights = false,
                                                      .tokenizer = false});
  if (!has_config_file(folder)) return;
  if (read_text_file(folder / "config.json").find("\"speculators_model_type\"") == std::string::npos) return;

  const Settings settings = read_model_config(folder, Json()).settings;
  const std::optional<HeadMethod> method = declared_head_method(settings);
  if (!method) return;
  const std::optional<Settings> about = settings.object("speculators_config");
  const std::optional<Settings> verifier = about ? about->object("verifier") : std::nullopt;
  const std::optional<std::string> served = verifier ? verifier->text("name_or_path") : std::nullopt;
  if (!served) settings.reject("speculators_config", "it must name the model to serve, in verifier.name_or_path");

  Json config{{"model", name}, {"method", name_of(*method)}};
  if (flags.given("revision")) config["revision"] = flags.text("revision");
  if (const Json given = flags.json("speculative-config"); given.is_object()) config.update(given);
  log_info("{} is a drafting head, so {} is served with it", name, *served);
  if (!flags.given("served-model-name")) flags.set("served-model-name", name);
  flags.set("speculative-config", dump_json(config));
  flags.set("model", *served);
  flags.erase("revision");
}

}  // namespace estafet
