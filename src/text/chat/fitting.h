#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/chat/traits.h"

namespace estafet {

// Tells a model how to call tools, for a template that does not list them. Without an example, that is Hermes's form.
// The markup in it is fenced().
std::string explain_calls(std::string_view example_call);

// Rewrites an array of messages as little as it can, so that the template neither drops nor refuses any of it.
// `tools` may be null.
void fit_chat(Json& messages, const Json* tools, const TemplateTraits& traits);

// Finishes a fitted chat. Returns the text that may spell control tokens, as views into it: the markup that fitting
// wrote, the usual roles, from which some templates build a token, and the marks around the assistant's own reasoning.
std::vector<std::string_view> take_trusted_text(Json& messages);

}  // namespace estafet
