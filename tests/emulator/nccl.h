#pragma once

#include <string_view>

namespace estafet::emulator {

// A stand-in for the function of NCCL that has this name. Ranks may be processes or threads of this machine.
void* nccl_function(std::string_view name);

}  // namespace estafet::emulator
