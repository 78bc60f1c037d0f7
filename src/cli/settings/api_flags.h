#pragma once

#include "cli/flags/flags.h"

namespace estafet {

// The flags that shape the API of one server: its address, its defaults and its templates.
FlagTable api_flags();

}  // namespace estafet
