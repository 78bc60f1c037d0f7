#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

// Where a chat template comes from.
namespace estafet {

inline constexpr const char* kDefaultTemplateName = "default";

// What a model's folder says about chats.
struct ChatTemplateFiles {
  // Jinja text by name. A lone template is named kDefaultTemplateName.
  std::map<std::string, std::string> sources;
  // Text by a name such as "bos_token".
  std::map<std::string, std::string> special_tokens;
  bool sorts_tools = false;  // the keys of their objects, as Kimi's Python class does
};

// Any file may be missing. Throws an Error that names a damaged one.
ChatTemplateFiles read_chat_template_files(const std::filesystem::path& model_folder);

// Some models are published with a Python encoder in place of a template. This gives Jinja text for them, by the value
// of --tokenizer-mode, which is also the model_type of config.json. Empty for any other name.
std::string built_in_chat_template(std::string_view name);

}  // namespace estafet
