#include "checkpoint/sentence_modules.h"

#include <algorithm>
#include <utility>

#include "base/files.h"
#include "base/json.h"
#include "checkpoint/config.h"
#include "checkpoint/weight_files.h"

namespace estafet {
namespace {

constexpr const char* kModulesFile = "modules.json";
constexpr const char* kTransformerFile = "sentence_bert_config.json";
constexpr const char* kSentenceModelFile = "config_sentence_transformers.json";
constexpr size_t kMostModules = 32;

struct ListedModule {
  std::string kind;
  std::string path;

  bool has_weights() const { return kind == "Dense" || kind == "LayerNorm"; }
  bool needs_config() const { return has_weights() || kind == "Pooling" || kind == "LogitScore"; }
};

// The classes have moved between packages, and kept their names.
std::vector<ListedModule> list_modules(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / kModulesFile;
  if (!is_present(file)) return {};
  const Json list = read_json_file(file);
  if (!list.is_array() || list.size() > kMostModules || !std::ranges::all_of(list, &Json::is_object)) {
    fail(ErrorKind::kInvalid, "{} must hold a list of up to {} objects", file.string(), kMostModules);
  }
  std::vector<ListedModule> listed;
  for (const Json& item : list) {
    const Settings entry(item, file.string());
    const std::string type = entry.text("type").value_or("");
    if (type.empty()) entry.reject("type", "it is required");
    const bool known = type.starts_with("sentence_transformers.");
    ListedModule module{known ? type.substr(type.rfind('.') + 1) : type, entry.text("path").value_or("")};
    if (module.kind == "Transformer" && listed.empty()) continue;
    if (module.needs_config() && !stays_inside(module.path)) entry.reject("path", "it must be a folder of the model's");
    listed.push_back(std::move(module));
  }
  return listed;
}

Settings read_if_present(const std::filesystem::path& file) {
  return {is_present(file) ? read_config_file(file) : Json::object(), file.string()};
}

}  // namespace

const SentenceModule* SentenceModules::find(std::string_view kind) const {
  const auto found = std::ranges::find(modules, kind, &SentenceModule::kind);
  return found == modules.end() ? nullptr : &*found;
}

bool lists_sentence_modules(const std::filesystem::path& folder) { return is_present(folder / kModulesFile); }

SentenceModules read_sentence_modules(const std::filesystem::path& folder) {
  std::vector<SentenceModule> modules;
  for (const ListedModule& listed : list_modules(folder)) {
    const std::filesystem::path own = folder / listed.path;
    const std::filesystem::path file = listed.needs_config() ? own / "config.json" : folder / kModulesFile;
    modules.push_back(
        {listed.kind, own, Settings(listed.needs_config() ? read_config_file(file) : Json::object(), file.string())});
  }
  return {std::move(modules), read_if_present(folder / kTransformerFile), read_if_present(folder / kSentenceModelFile),
          read_if_present(folder / "tokenizer_config.json")};
}

void fetch_sentence_modules(const std::filesystem::path& folder, bool with_weights,
                            const std::function<bool(const std::string& name)>& fetch) {
  if (!fetch(kModulesFile)) return;
  fetch(kTransformerFile);
  fetch(kSentenceModelFile);
  for (const ListedModule& listed : list_modules(folder)) {
    if (listed.needs_config()) fetch(listed.path + "/config.json");
    if (listed.has_weights() && with_weights) fetch(fmt::format("{}/{}", listed.path, kSingleWeightsFile));
  }
}

}  // namespace estafet
