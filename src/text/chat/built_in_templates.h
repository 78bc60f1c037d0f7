#pragma once

#include <string>
#include <string_view>

// Chat templates for models that are published with a Python encoder in place of one.
namespace estafet {

// Jinja text for a value of --tokenizer-mode, which is also the model_type of config.json. Empty for any other name.
std::string built_in_chat_template(std::string_view name);

}  // namespace estafet
