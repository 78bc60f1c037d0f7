#pragma once

#include <span>
#include <string>

namespace estafet {

// `estafet router`, given the arguments after the command's name. Returns the exit status, or throws Error.
int run_router(std::span<const std::string> args);

}  // namespace estafet
