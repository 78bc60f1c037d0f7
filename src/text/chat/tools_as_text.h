#pragma once

#include <string>
#include <string_view>

#include "base/json_fwd.h"

// Tools for a template that has no place for them. The markup is fenced().
namespace estafet {

// JSON with the spaces that templates' tojson puts in, which is what models have seen.
std::string spaced_json(const Json& value);

// For the system prompt: the tools, and then how to call them. Without an example, that is Hermes's form.
std::string list_tools(const Json& tools);
std::string explain_calls(std::string_view example_call);

// Moves calls into the assistant's text, in Hermes's form, and makes each run of results a message of the user.
void write_calls_as_text(Json& messages);

}  // namespace estafet
