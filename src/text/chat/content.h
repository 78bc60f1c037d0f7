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

// This byte encloses markup that the server writes into a message. A client cannot send it, as it is not valid UTF-8.
inline constexpr char kOwnTextFence = '\xff';
inline std::string fenced(std::string_view own_text) { return kOwnTextFence + std::string(own_text) + kOwnTextFence; }

}  // namespace estafet
