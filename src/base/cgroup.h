#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace estafet {

// The folders of the cgroups that enclose this process, outermost first, for a v1 controller or, if `controller` is
// empty, for v2. A container often mounts only its own group, at the top, so the others may not exist.
// `root` holds proc/ and sys/.
std::vector<std::filesystem::path> cgroup_folders(const std::filesystem::path& root, std::string_view controller);

}  // namespace estafet
