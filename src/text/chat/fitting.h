#pragma once

#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/chat/traits.h"

namespace estafet {

// Rewrites an array of messages just as far as the template needs, to lose or refuse none of it. `tools` may be null.
void fit_chat(Json& messages, const Json* tools, const TemplateTraits& traits);

// Finishes a fitted chat. Returns the text that may spell control tokens, as views into it: the markup that fitting
// wrote, the usual roles, from which some templates build a token, and the marks around the assistant's own reasoning.
std::vector<std::string_view> take_trusted_text(Json& messages);

}  // namespace estafet
