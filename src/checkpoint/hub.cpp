#include "checkpoint/hub.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/hub/snapshot.h"
#include "checkpoint/safetensors/scheme.h"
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
  std::vector<std::string> gguf_names;  // what its GGUF file may be called; none for safetensors
};

// A mirror need not list a repository's files, so these are the ways in which publishers name them.
std::vector<std::string> gguf_names_for(const std::string& repository, const std::string& quantization) {
  constexpr std::string_view kSuffix = "-gguf";
  std::string stem = repository.substr(repository.find('/') + 1);
  if (to_lower_case(stem).ends_with(kSuffix)) stem.resize(stem.size() - kSuffix.size());
  const std::string ending = quantization + std::string(kGgufExtension);
  return {stem + "-" + ending, to_lower_case(stem + "-" + ending), stem + "." + ending,
          to_lower_case(stem) + "." + ending};
}

std::optional<HubModel> parse_hub_model(const std::string& model) {
  HubModel parsed{.repository = model};
  if (model.ends_with(kGgufExtension)) {
    const size_t slash = model.find('/', model.find('/') + 1);
    if (slash == std::string::npos) return {};
    parsed = {model.substr(0, slash), {model.substr(slash + 1)}};
  } else if (const size_t colon = model.find(':'); colon != std::string::npos) {
    parsed.repository.resize(colon);
    parsed.gguf_names = gguf_names_for(parsed.repository, model.substr(colon + 1));
  }
  if (!is_hub_id(parsed.repository) || !std::ranges::all_of(parsed.gguf_names, stays_inside)) return {};
  return parsed;
}

void check_format(const ModelRequest& request, bool is_gguf) {
  if (is_gguf && request.format == WeightFormat::kSafetensors) {
    fail(ErrorKind::kInvalid, "{}: --load-format safetensors does not read GGUF", request.model);
  }
  if (!is_gguf && request.format == WeightFormat::kGguf) {
    fail(ErrorKind::kInvalid, "--load-format gguf needs a file: name {0}/FILE.gguf or {0}:QUANT", request.model);
  }
}

std::filesystem::path fetch_gguf(hub::Snapshot& snapshot, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (!snapshot.fetch(name)) continue;
    snapshot.publish(/*with_weights=*/true);
    return snapshot.folder() / name;
  }
  snapshot.fail_missing(fmt::format("{}", fmt::join(names, " or ")));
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

std::filesystem::path fetch_model(const ModelRequest& request, const HubModel& model) {
  hub::Environment environment = hub::read_environment();
  if (!request.download_dir.empty()) environment.cache = request.download_dir;
  if (environment.cache.empty()) fail(ErrorKind::kInvalid, "there is no home folder for downloads; set HF_HOME");
  const std::string revision = request.revision.empty() ? "main" : request.revision;
  if (!stays_inside(revision)) fail(ErrorKind::kInvalid, "--revision {} is not a branch, tag or commit", revision);

  if (!model.gguf_names.empty()) {
    hub::Snapshot snapshot(environment, model.repository, revision, model.gguf_names);
    return fetch_gguf(snapshot, model.gguf_names);
  }
  std::vector<std::string> landmarks{"config.json"};
  if (request.tokenizer && !request.weights) landmarks.emplace_back("tokenizer.json");
  hub::Snapshot snapshot(environment, model.repository, revision, landmarks);

  // In each group, the file that start-up cannot do without comes last, so an interrupted download never passes
  // for a checkpoint that lacks the optional ones.
  snapshot.fetch("generation_config.json");
  snapshot.fetch(kModelOptFile);
  snapshot.fetch("config.json");
  if (request.tokenizer) {
    for (const char* name :
         {"tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja", "chat_template.json"}) {
      snapshot.fetch(name);
    }
    if (!snapshot.fetch("tokenizer.json")) snapshot.fetch("tiktoken.model");
  }
  if (request.weights) fetch_weights(snapshot);
  snapshot.publish(request.weights);
  return snapshot.folder();
}

}  // namespace

std::filesystem::path resolve_model(const ModelRequest& request) {
  std::error_code unknown;
  const std::filesystem::file_status status = std::filesystem::status(request.model, unknown);
  if (std::filesystem::is_directory(status)) {
    return find_gguf_file(request.model, request.format).value_or(request.model);
  }
  if (std::filesystem::exists(status)) {
    if (!gguf::is_gguf_file(request.model)) {
      fail(ErrorKind::kInvalid, "{} is a file, and not GGUF; name the folder that holds config.json", request.model);
    }
    check_format(request, /*is_gguf=*/true);
    return request.model;
  }
  const std::optional<HubModel> model = parse_hub_model(request.model);
  if (!model) {
    fail(ErrorKind::kNotFound, "\"{}\" is neither a folder nor a file ({}), nor a hub id of the form OWNER/NAME",
         request.model, unknown.message());
  }
  check_format(request, !model->gguf_names.empty());
  try {
    return fetch_model(request, *model);
  } catch (const std::filesystem::filesystem_error& error) {
    fail(ErrorKind::kUnavailable, "cannot use {}: {}; HF_HOME or --download-dir chooses another place for downloads",
         error.path1().string(), error.code().message());
  }
}

}  // namespace estafet
