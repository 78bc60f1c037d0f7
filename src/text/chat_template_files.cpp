#include "text/chat_template_files.h"

#include <system_error>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"

namespace estafet {
namespace {

using NamedTexts = std::map<std::string, std::string>;

Json read_optional_object(const std::filesystem::path& path) {
  if (!is_present(path)) return Json::object();
  // added_tokens_decoder has a member for each added token, and some models add thousands.
  Json json = read_json_file(path, {.max_object_members = 1 << 15});
  if (!json.is_object()) fail(ErrorKind::kInvalid, "{} must hold a JSON object", path.string());
  return json;
}

NamedTexts templates_in_config(const Json& config, const std::filesystem::path& path) {
  const Json field = config.value("chat_template", Json());
  if (field.is_string()) return {{kDefaultTemplateName, field.get<std::string>()}};
  NamedTexts sources;
  for (const auto& [key, entry] : field.items()) {
    if (field.is_object() && entry.is_string()) {
      sources[key] = entry.get<std::string>();
    } else if (entry.is_object() && entry.value("name", Json()).is_string() &&
               entry.value("template", Json()).is_string()) {
      sources[entry["name"].get<std::string>()] = entry["template"].get<std::string>();
    } else {
      fail(ErrorKind::kInvalid, "{}: chat_template must be a string, or a list of objects with a name and a template",
           path.string());
    }
  }
  return sources;
}

NamedTexts templates_in_jinja_files(const std::filesystem::path& folder) {
  NamedTexts sources;
  if (const auto path = folder / "chat_template.jinja"; is_present(path)) {
    sources[kDefaultTemplateName] = read_text_file(path);
  }
  std::error_code ignored;
  for (const auto& file : std::filesystem::directory_iterator(folder / "additional_chat_templates", ignored)) {
    if (file.path().extension() == ".jinja") sources[file.path().stem().string()] = read_text_file(file.path());
  }
  return sources;
}

// A null takes back what an earlier file said.
void add_special_tokens(NamedTexts& tokens, const Json& config) {
  for (const auto& [name, entry] : config.items()) {
    if (!name.ends_with("_token")) continue;
    const Json text = entry.is_object() ? entry.value("content", Json()) : entry;
    if (text.is_string()) tokens[name] = text.get<std::string>();
    if (text.is_null()) tokens.erase(name);
  }
}

}  // namespace

ChatTemplateFiles read_chat_template_files(const std::filesystem::path& model_folder) {
  const auto config_path = model_folder / "tokenizer_config.json";
  const auto legacy_path = model_folder / "chat_template.json";
  const Json config = read_optional_object(config_path);
  const Json token_map = read_optional_object(model_folder / "special_tokens_map.json");

  ChatTemplateFiles files{.sources = templates_in_jinja_files(model_folder)};
  if (files.sources.empty()) files.sources = templates_in_config(read_optional_object(legacy_path), legacy_path);
  if (files.sources.empty()) files.sources = templates_in_config(config, config_path);

  // As in transformers, special_tokens_map.json has the last word only beside a config of the older format.
  const bool config_wins = config.contains("added_tokens_decoder");
  add_special_tokens(files.special_tokens, config_wins ? token_map : config);
  add_special_tokens(files.special_tokens, config_wins ? config : token_map);
  add_special_tokens(files.special_tokens, config.value("extra_special_tokens", Json()));
  files.sorts_tools = config.value("tokenizer_class", Json()) == "TikTokenTokenizer";
  return files;
}

}  // namespace estafet
