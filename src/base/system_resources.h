#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

// What the system lets this process use.
namespace estafet {

// The folders of the cgroups that enclose this process, outermost first, for a v1 controller or, if `controller` is
// empty, for v2. A container often mounts only its own group, at the top, so the others may not exist.
// `root` holds proc/ and sys/.
std::vector<std::filesystem::path> cgroup_folders(const std::filesystem::path& root, std::string_view controller);

// The memory that this process could still take without swapping: the least of what the machine has available and of
// what each enclosing cgroup (v1 or v2) has left. File cache that can be reclaimed counts as free.
// `root` holds proc/ and sys/.
int64_t available_memory_bytes(const std::filesystem::path& root = "/");

}  // namespace estafet
