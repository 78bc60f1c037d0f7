#pragma once

#include "checkpoint/settings.h"

namespace estafet {

// Whether a config.json declares FP8 or MXFP8 weights. Throws for any other quantisation.
bool declares_float8(const Settings& config);

}  // namespace estafet
