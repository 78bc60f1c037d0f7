#pragma once

#include <string>
#include <string_view>

#include "base/json_fwd.h"

// Reading the messages of a chat, whose content is a string or a list of text parts.
namespace estafet {

// Empty if the member is missing or is no string.
std::string_view text_member(const Json& object, std::string_view name);

inline std::string_view role_of(const Json& message) { return text_member(message, "role"); }

// Parts are joined with newlines.
std::string content_text(const Json& message);

// Stands on both sides of the markup that the server writes into a message. No client's text has it, as it is no UTF-8.
inline constexpr char kOwnTextFence = '\xff';
inline std::string fenced(std::string_view own_text) { return kOwnTextFence + std::string(own_text) + kOwnTextFence; }

// Puts a blank line between the two, if both have text.
void append_paragraph(std::string& text, std::string_view paragraph);

}  // namespace estafet
