#pragma once

#include "cli/flags/flags.h"
#include "router/options.h"

namespace estafet {

// The flags that `router` and `up` share: all but --prefill and --decode.
FlagTable router_flags();

router::Options read_router_options(const Flags& flags);

}  // namespace estafet
