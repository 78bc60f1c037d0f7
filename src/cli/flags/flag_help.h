#pragma once

#include <string>
#include <string_view>

#include "cli/flags/flags.h"

namespace estafet {

// What --help=TOPIC prints. With no topic, the flags that work; with "all", the others too; with any other, those whose
// name or group has it.
std::string help_text(const Command& command, std::string_view topic = {});

}  // namespace estafet
