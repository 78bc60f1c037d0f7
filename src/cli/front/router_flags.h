#pragma once

#include "cli/flags/flags.h"
#include "router/options.h"

namespace estafet {

// The flags that `router` and `up` share: all but those that name or count the instances.
FlagTable router_flags();

router::Options read_router_options(const Flags& flags);

// Logs that each target that is given has no effect.
void note_unused_targets(const Flags& flags, std::string_view reason);

}  // namespace estafet
