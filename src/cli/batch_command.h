#pragma once

#include <span>
#include <string>

namespace estafet {

// `estafet run-batch`, given the arguments after the command's name. Returns the exit status, or throws Error.
int run_batch(std::span<const std::string> args);

}  // namespace estafet
