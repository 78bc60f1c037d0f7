#pragma once

#include <cstdint>
#include <filesystem>

namespace estafet {

// The memory that this process could still take without swapping: the least of what the machine has available and of
// what each enclosing cgroup (v1 or v2) has left. File cache that can be reclaimed counts as free.
// `root` holds proc/ and sys/.
int64_t available_memory_bytes(const std::filesystem::path& root = "/");

}  // namespace estafet
