#pragma once

#include <filesystem>
#include <optional>
#include <vector>

namespace estafet::cpu {

// The processors in this thread's affinity mask: one of each physical core first, then their siblings.
std::vector<int> allowed_processors();

// The tightest CPU quota of the enclosing cgroups (v1 or v2), in cores. `root` holds proc/ and sys/.
std::optional<double> cpu_quota(const std::filesystem::path& root = "/");

// Throws kInvalid unless it is a number of threads that can be run.
void check_thread_count(int threads);

}  // namespace estafet::cpu
