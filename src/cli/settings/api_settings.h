#pragma once

#include "api/options.h"
#include "cli/flags/flags.h"

namespace estafet {

// The flags that shape the API of one server: its address, its defaults and its templates.
FlagTable api_flags();

// The flags for tool calls, reasoning and structured output.
FlagTable parser_flags();

// Whatever depends on the model is left at its default. Throws an Error that names the flag at fault.
ApiOptions read_api_options(const Flags& flags);

}  // namespace estafet
