#pragma once

#include <string_view>

namespace estafet {

std::string_view version();

}  // namespace estafet
