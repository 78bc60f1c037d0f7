#include "base/cgroup.h"

#include <fstream>
#include <string>

namespace estafet {
namespace {

// Lines read "ID:CONTROLLER,CONTROLLER:/PATH".
std::filesystem::path own_cgroup(const std::filesystem::path& root, std::string_view controller) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string names = "," + line.substr(first + 1, second - first - 1) + ",";
    if (names.find("," + std::string(controller) + ",") != std::string::npos) return line.substr(second + 1);
  }
  return {};
}

}  // namespace

std::vector<std::filesystem::path> cgroup_folders(const std::filesystem::path& root, std::string_view controller) {
  std::vector<std::filesystem::path> folders{root / "sys/fs/cgroup" / controller};
  for (const std::filesystem::path& name : own_cgroup(root, controller).relative_path()) {
    folders.push_back(folders.back() / name);
  }
  return folders;
}

}  // namespace estafet
