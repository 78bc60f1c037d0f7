#pragma once

#include <string>
#include <vector>

#include "cli/flags/flags.h"
#include "images/reader.h"

namespace estafet {

FlagTable image_flags();

// With --language-model-only, it allows no images.
images::ReaderOptions read_image_options(const Flags& flags, std::vector<std::string>& notices);

}  // namespace estafet
