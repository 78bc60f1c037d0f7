#include "checkpoint/hub.h"

#include <algorithm>
#include <string_view>
#include <system_error>
#include <vector>

#include "base/error.h"
#include "checkpoint/hub/snapshot.h"
#include "checkpoint/weight_files.h"

namespace estafet {
namespace {

// NAME or OWNER/NAME, by the hub's rules.
bool is_hub_id(const std::string& model) {
  constexpr size_t kMaxBytes = 193;
  const auto has = [&](std::string_view part) { return model.find(part) != std::string::npos; };
  return model.size() <= kMaxBytes && stays_inside(model) && hub::escape_url(model, "/") == model &&
         std::ranges::count(model, '/') <= 1 && !model.starts_with('.') && !has("~") && !has("..") && !has("--");
}

void fetch_weights(hub::Snapshot& snapshot) {
  const std::string index(kWeightsIndexFile);
  if (snapshot.fetch(std::string(kSingleWeightsFile))) return;
  if (!snapshot.fetch(index)) {
    snapshot.fail_missing(fmt::format("{} or {} (other weight formats are not supported)", kSingleWeightsFile, index));
  }
  for (const auto& [shard, tensors] : read_weights_index(snapshot.folder() / index)) {
    if (!snapshot.fetch(shard)) snapshot.fail_missing(shard);
  }
}

std::filesystem::path fetch_model(const ModelRequest& request) {
  hub::Environment environment = hub::read_environment();
  if (!request.download_dir.empty()) environment.cache = request.download_dir;
  if (environment.cache.empty()) fail(ErrorKind::kInvalid, "there is no home folder for downloads; set HF_HOME");
  const std::string revision = request.revision.empty() ? "main" : request.revision;
  if (!stays_inside(revision)) fail(ErrorKind::kInvalid, "--revision {} is not a branch, tag or commit", revision);

  std::vector<std::string> landmarks{"config.json"};
  if (request.tokenizer && !request.weights) landmarks.emplace_back("tokenizer.json");
  hub::Snapshot snapshot(environment, request.model, revision, landmarks);

  // In each group, the file that start-up cannot do without comes last, so an interrupted download never passes
  // for a checkpoint that lacks the optional ones.
  snapshot.fetch("generation_config.json");
  snapshot.fetch("config.json");
  if (request.tokenizer) {
    for (const char* name : {"tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
                             "chat_template.json", "tokenizer.json"}) {
      snapshot.fetch(name);
    }
  }
  if (request.weights) fetch_weights(snapshot);
  snapshot.publish(request.weights);
  return snapshot.folder();
}

}  // namespace

std::filesystem::path resolve_model(const ModelRequest& request) {
  std::error_code unknown;
  const std::filesystem::file_status status = std::filesystem::status(request.model, unknown);
  if (std::filesystem::is_directory(status)) return request.model;
  if (std::filesystem::exists(status)) {
    if (request.model.ends_with(".gguf")) {
      fail(ErrorKind::kUnsupported, "{}: GGUF is not supported; use a checkpoint in safetensors", request.model);
    }
    fail(ErrorKind::kInvalid, "{} is a file; name the folder that holds config.json", request.model);
  }
  if (!is_hub_id(request.model)) {
    fail(ErrorKind::kNotFound, "\"{}\" is neither a folder ({}) nor a hub id of the form OWNER/NAME", request.model,
         unknown.message());
  }
  try {
    return fetch_model(request);
  } catch (const std::filesystem::filesystem_error& error) {
    fail(ErrorKind::kUnavailable, "cannot use {}: {}; HF_HOME or --download-dir chooses another place for downloads",
         error.path1().string(), error.code().message());
  }
}

}  // namespace estafet
