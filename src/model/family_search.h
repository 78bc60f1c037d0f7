#pragma once

#include <span>

#include "model/family.h"

namespace estafet {

// The family that `settings` name. Without one it throws kUnsupported, and names the nearest thing that runs.
Family find_family(const Settings& settings, std::span<const Family> families);

}  // namespace estafet
