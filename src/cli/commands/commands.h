#pragma once

#include <span>
#include <string>

// Each takes the arguments after its command's name, and returns the exit status or throws Error.
namespace estafet {

int run_serve(std::span<const std::string> args);
int run_up(std::span<const std::string> args);
int run_chat(std::span<const std::string> args);
int run_batch(std::span<const std::string> args);
int run_router(std::span<const std::string> args);
int run_bench(std::span<const std::string> args);
int run_worker(std::span<const std::string> args);

}  // namespace estafet
