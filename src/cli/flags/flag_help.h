#pragma once

#include <string>

#include "cli/flags/flags.h"

namespace estafet {

// What --help prints.
std::string help_text(const Command& command);

}  // namespace estafet
