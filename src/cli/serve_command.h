#pragma once

#include <span>
#include <string>

namespace estafet {

// `estafet serve`, given the arguments after the command's name. Returns the exit status, or throws Error.
int run_serve(std::span<const std::string> args);

}  // namespace estafet
