#pragma once

#include <set>
#include <string>
#include <string_view>

// Turns the text that a model writes for a value into JSON.
namespace estafet {

// Adds text to the inside of a JSON string. It may be part of a character.
void append_escaped(std::string& json, std::string_view text);

// For text with no quotes to tell its type. `types` are those that the schema allows, or empty if it does not say.
std::string typed_value(std::string_view text, const std::set<std::string>& types);

}  // namespace estafet
