#pragma once

#include <span>
#include <string>

namespace estafet {

// `estafet bench`: `args` are the words after "bench". Returns the exit status.
int run_bench(std::span<const std::string> args);

}  // namespace estafet
