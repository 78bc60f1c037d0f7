#include "cli/model_files.h"

#include <system_error>
#include <utility>

#include "base/json.h"
#include "checkpoint/hub.h"

namespace estafet {
namespace {

ModelRequest configuration_request(const Flags& flags) {
  return {.model = flags.text("model"),
          .revision = flags.text("revision"),
          .download_dir = flags.text("download-dir"),
          .weights = false,
          .tokenizer = false};
}

std::optional<std::filesystem::path> find_tokenizer_folder(const Flags& flags) {
  if (flags.on("skip-tokenizer-init")) return std::nullopt;
  ModelRequest request = configuration_request(flags);
  request.tokenizer = true;
  if (flags.given("tokenizer") && flags.text("tokenizer") != request.model) {
    request.model = flags.text("tokenizer");
    request.revision.clear();
    // Such a folder need not hold a model.
    std::error_code unreadable;
    if (std::filesystem::is_directory(request.model, unreadable)) return request.model;
  }
  if (flags.given("tokenizer-revision")) request.revision = flags.text("tokenizer-revision");
  return resolve_model(request);
}

}  // namespace

ModelFiles find_model_files(const Flags& flags) {
  std::filesystem::path folder = resolve_model(configuration_request(flags));
  ModelConfig config = read_model_config(folder, flags.json("hf-overrides"), flags.integer("max-model-len"));
  ModelSummary summary = check_model_config(config);
  return {std::move(folder), find_tokenizer_folder(flags), std::move(config), std::move(summary)};
}

void fetch_weights(const Flags& flags) {
  if (flags.text("load-format") == "dummy") return;
  ModelRequest request = configuration_request(flags);
  request.weights = true;
  resolve_model(request);
}

}  // namespace estafet
