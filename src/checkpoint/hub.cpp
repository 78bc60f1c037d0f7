#include "checkpoint/hub.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/gguf/file_names.h"
#include "checkpoint/hub/snapshot.h"
#include "checkpoint/peft_adapter.h"
#include "checkpoint/safetensors/scheme.h"
#include "checkpoint/sentence_modules.h"
#include "checkpoint/vision_config.h"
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

struct HubModel {
  std::string repository;
  std::string gguf_file;
  std::optional<std::string> quantization;

  bool is_gguf() const { return !gguf_file.empty() || quantization; }
};

std::optional<HubModel> parse_hub_model(const std::string& model) {
  HubModel parsed{.repository = model};
  if (model.ends_with(kGgufExtension)) {
    const size_t slash = model.find('/', model.find('/') + 1);
    if (slash == std::string::npos || !stays_inside(model.substr(slash + 1))) return {};
    parsed = {model.substr(0, slash), model.substr(slash + 1)};
  } else if (const size_t colon = model.find(':'); colon != std::string::npos) {
    if (!stays_inside(model.substr(colon + 1))) return {};
    parsed = {.repository = model.substr(0, colon), .quantization = model.substr(colon + 1)};
  }
  return is_hub_id(parsed.repository) ? std::optional(parsed) : std::nullopt;
}

void check_format(const ModelRequest& request, bool is_gguf) {
  if (is_gguf && request.format == WeightFormat::kSafetensors) {
    fail(ErrorKind::kInvalid, "{}: --load-format safetensors does not read GGUF", request.model);
  }
  if (!is_gguf && request.format == WeightFormat::kGguf) {
    fail(ErrorKind::kInvalid, "--load-format gguf needs a file: name {0}/FILE.gguf or {0}:QUANT", request.model);
  }
}

// What the model's file, or its first part, may be called. A mirror need not list a repository's files.
std::vector<std::string> possible_gguf_names(const hub::Environment& environment, const HubModel& model,
                                             const std::string& revision) {
  if (!model.quantization) return {gguf::part_names(model.gguf_file).front()};
  const gguf::WantedModel wanted{model.repository, *model.quantization};
  const std::vector<std::string> cached = hub::list_cached_files(environment, model.repository, revision);
  if (const auto name = wanted.find_usual(cached)) return {*name};
  const std::vector<std::string> listed = hub::list_files(environment, model.repository, revision);
  if (const auto name = wanted.find(listed.empty() ? cached : listed)) return {*name};
  if (listed.empty()) return wanted.usual_names();
  const std::vector<std::string> models = gguf::models_among(listed);
  fail(ErrorKind::kNotFound, "{} has no GGUF file in {}; it has {}", model.repository, *model.quantization,
       models.empty() ? "none at all" : fmt::format("{}", fmt::join(models, ", ")));
}

FoundModel fetch_gguf(hub::Snapshot& snapshot, const std::vector<std::string>& names, bool whole) {
  const auto name = std::ranges::find_if(names, [&](const std::string& each) { return snapshot.has(each); });
  if (name == names.end()) snapshot.fail_missing(fmt::format("{}", fmt::join(names, " or ")));
  FoundModel found{snapshot.folder() / *name};
  if (whole) {
    for (const std::string& part : gguf::part_names(*name)) {
      if (!snapshot.fetch(part)) snapshot.fail_missing(part);
    }
  } else {
    found.gguf = std::make_shared<gguf::File>(*name, [&](const auto& part) { return snapshot.open(part.string()); });
  }
  if (whole || !found.gguf->is_remote()) snapshot.publish(/*with_weights=*/true);
  return found;
}

void fetch_weights(hub::Snapshot& snapshot) {
  const std::string index(kWeightsIndexFile);
  if (snapshot.fetch(std::string(kSingleWeightsFile))) return;
  if (!snapshot.fetch(index)) {
    snapshot.fail_missing(
        fmt::format("{} or {} (name a GGUF file as OWNER/NAME/FILE.gguf; other weight formats are not supported)",
                    kSingleWeightsFile, index));
  }
  for (const auto& [shard, tensors] : read_weights_index(snapshot.folder() / index)) {
    if (!snapshot.fetch(shard)) snapshot.fail_missing(shard);
  }
}

hub::Environment environment_for_downloads(const std::string& download_dir) {
  hub::Environment environment = hub::read_environment();
  if (!download_dir.empty()) environment.cache = download_dir;
  if (environment.cache.empty()) fail(ErrorKind::kInvalid, "there is no home folder for downloads; set HF_HOME");
  return environment;
}

FoundModel fetch_model(const ModelRequest& request, const HubModel& model, bool whole_gguf) {
  const hub::Environment environment = environment_for_downloads(request.download_dir);
  const std::string revision = request.revision.empty() ? "main" : request.revision;
  if (!stays_inside(revision)) fail(ErrorKind::kInvalid, "--revision {} is not a branch, tag or commit", revision);

  if (model.is_gguf()) {
    const std::vector<std::string> names = possible_gguf_names(environment, model, revision);
    hub::Snapshot snapshot(environment, model.repository, revision, names);
    return fetch_gguf(snapshot, names, whole_gguf);
  }
  std::vector<std::string> landmarks{"config.json"};
  if (request.tokenizer && !request.weights) landmarks.emplace_back("tokenizer.json");
  hub::Snapshot snapshot(environment, model.repository, revision, landmarks);

  // In each group, the file that start-up cannot do without comes last, so an interrupted download never passes
  // for a checkpoint that lacks the optional ones.
  snapshot.fetch("generation_config.json");
  snapshot.fetch(kModelOptFile);
  fetch_sentence_modules(snapshot.folder(), request.weights, [&](const auto& name) { return snapshot.fetch(name); });
  if (snapshot.fetch("config.json") &&
      read_text_file(snapshot.folder() / "config.json").find("\"vision_config\"") != std::string::npos) {
    for (const char* name : kProcessorFiles) snapshot.fetch(name);
  }
  if (request.tokenizer) {
    for (const char* name :
         {"tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja", "chat_template.json"}) {
      snapshot.fetch(name);
    }
    if (!snapshot.fetch("tokenizer.json") && !snapshot.fetch("tiktoken.model")) {
      snapshot.fetch("added_tokens.json");
      snapshot.fetch("vocab.txt");
    }
  }
  if (request.weights) fetch_weights(snapshot);
  snapshot.publish(request.weights);
  return {snapshot.folder()};
}

FoundModel locate_model(const ModelRequest& request, bool whole_gguf) {
  std::error_code unknown;
  const std::filesystem::file_status status = std::filesystem::status(request.model, unknown);
  if (std::filesystem::is_directory(status)) {
    return {find_gguf_file(request.model, request.format).value_or(request.model)};
  }
  if (std::filesystem::exists(status)) {
    if (!gguf::is_gguf_file(request.model)) {
      fail(ErrorKind::kInvalid, "{} is a file, and not GGUF; name the folder that holds config.json", request.model);
    }
    check_format(request, /*is_gguf=*/true);
    return {request.model};
  }
  const std::optional<HubModel> model = parse_hub_model(request.model);
  if (!model) {
    fail(ErrorKind::kNotFound, "\"{}\" is neither a folder nor a file ({}), nor a hub id of the form OWNER/NAME",
         request.model, unknown.message());
  }
  check_format(request, model->is_gguf());
  try {
    return fetch_model(request, *model, whole_gguf);
  } catch (const std::filesystem::filesystem_error& error) {
    fail(ErrorKind::kUnavailable, "cannot use {}: {}; HF_HOME or --download-dir chooses another place for downloads",
         error.path1().string(), error.code().message());
  }
}

}  // namespace

std::filesystem::path resolve_model(const ModelRequest& request) {
  return locate_model(request, /*whole_gguf=*/true).path;
}

std::filesystem::path resolve_adapter(const std::string& adapter, const std::string& download_dir) {
  std::error_code unknown;
  const std::filesystem::file_status status = std::filesystem::status(adapter, unknown);
  if (std::filesystem::is_directory(status)) return adapter;
  if (std::filesystem::exists(status)) {
    fail(ErrorKind::kInvalid, "{} is a file; name the folder that holds {}", adapter, kAdapterConfigFile);
  }
  if (!is_hub_id(adapter)) {
    fail(ErrorKind::kNotFound, "\"{}\" is neither a folder ({}) nor a hub id of the form OWNER/NAME", adapter,
         unknown.message());
  }
  const hub::Environment environment = environment_for_downloads(download_dir);
  const std::vector<std::string> files{kAdapterConfigFile, kAdapterWeightsFile};
  try {
    hub::Snapshot snapshot(environment, adapter, "main", std::span(files).first(1));
    for (const std::string& file : files) {
      if (!snapshot.fetch(file)) snapshot.fail_missing(file);
    }
    snapshot.publish(/*with_weights=*/true);
    return snapshot.folder();
  } catch (const std::filesystem::filesystem_error& error) {
    fail(ErrorKind::kUnavailable, "cannot use {}: {}", error.path1().string(), error.code().message());
  }
}

FoundModel find_model(const ModelRequest& request) {
  FoundModel found = locate_model(request, /*whole_gguf=*/request.weights);
  if (!found.gguf && gguf::is_gguf_file(found.path)) found.gguf = std::make_shared<gguf::File>(found.path);
  return found;
}

}  // namespace estafet
