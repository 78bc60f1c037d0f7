#include "base/system_resources.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>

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

constexpr int64_t kUnlimitedMemory = std::numeric_limits<int64_t>::max();

// Where one version of cgroups keeps its memory figures.
struct MemoryController {
  const char* name;  // in /proc/self/cgroup
  const char* hard_limit;
  const char* throttle_limit;
  const char* usage;
  const char* statistics_prefix;  // of the counters that include descendants
};

constexpr std::array kMemoryControllers{
    MemoryController{"", "memory.max", "memory.high", "memory.current", ""},
    MemoryController{"memory", "memory.limit_in_bytes", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
};

// Empty if the file is missing or says "max".
std::optional<int64_t> read_lone_count(const std::filesystem::path& path) {
  int64_t count = 0;
  if (std::ifstream(path) >> count) return count;
  return std::nullopt;
}

std::optional<int64_t> read_named_count(const std::filesystem::path& path, std::string_view name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::string key;
    int64_t count = 0;
    if (std::istringstream(line) >> key >> count && key == name) return count;
  }
  return std::nullopt;
}

int64_t machine_memory_left(const std::filesystem::path& root) {
  const auto kibibytes = read_named_count(root / "proc/meminfo", "MemAvailable:");
  return kibibytes ? *kibibytes * 1024 : sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

int64_t group_memory_left(const std::filesystem::path& folder, const MemoryController& controller) {
  const int64_t limit = std::min(read_lone_count(folder / controller.hard_limit).value_or(kUnlimitedMemory),
                                 read_lone_count(folder / controller.throttle_limit).value_or(kUnlimitedMemory));
  int64_t used = read_lone_count(folder / controller.usage).value_or(0);
  for (const std::string counter : {"active_file", "inactive_file"}) {
    used -= read_named_count(folder / "memory.stat", controller.statistics_prefix + counter).value_or(0);
  }
  return limit - std::clamp<int64_t>(used, 0, limit);
}

}  // namespace

std::vector<std::filesystem::path> cgroup_folders(const std::filesystem::path& root, std::string_view controller) {
  std::vector<std::filesystem::path> folders{root / "sys/fs/cgroup" / controller};
  for (const std::filesystem::path& name : own_cgroup(root, controller).relative_path()) {
    folders.push_back(folders.back() / name);
  }
  return folders;
}

int64_t available_memory_bytes(const std::filesystem::path& root) {
  int64_t available = machine_memory_left(root);
  for (const MemoryController& controller : kMemoryControllers) {
    for (const std::filesystem::path& folder : cgroup_folders(root, controller.name)) {
      available = std::min(available, group_memory_left(folder, controller));
    }
  }
  return available;
}

}  // namespace estafet
