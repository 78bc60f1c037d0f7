#include "backend/cpu/cpu_backend.h"

#include <gmock/gmock.h>
#include <sched.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

#include "backend/cpu/machine/topology.h"
#include "backend/cpu/roofline.h"
#include "base/error.h"
#include "base/hash.h"

namespace estafet {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(CpuBackend, NamesTheInstructionSetThatItWasGiven) {
  for (const std::string& name : cpu_instruction_sets()) {
    EXPECT_THAT(make_cpu_backend({.threads = 1, .instruction_set = name})->arithmetic(), HasSubstr("-" + name + "-"));
  }
}

TEST(CpuBackend, TakesItsCapFromTheEnvironment) {
  const std::string lowest = cpu_instruction_sets().back();
  setenv("ESTAFET_CPU_ISA", lowest.c_str(), 1);
  EXPECT_THAT(make_cpu_backend({})->arithmetic(), HasSubstr(lowest));
  setenv("ESTAFET_CPU_ISA", "mmx", 1);
  EXPECT_THAT([] { make_cpu_backend({}); }, ThrowsMessage<Error>(HasSubstr("ESTAFET_CPU_ISA")));
  unsetenv("ESTAFET_CPU_ISA");
  EXPECT_THAT(make_cpu_backend({})->arithmetic(), testing::Not(HasSubstr("emulated")));
}

TEST(CpuBackend, RefusesSettingsThatItCannotRun) {
  EXPECT_THAT([] { make_cpu_backend({.threads = -1}); }, ThrowsMessage<Error>(HasSubstr("--threads")));
  EXPECT_THAT([] { make_cpu_backend({.threads = 100000}); }, ThrowsMessage<Error>(HasSubstr("--threads")));
  EXPECT_THAT([] { make_cpu_backend({.dtype = DType::kFloat16}); }, ThrowsMessage<Error>(HasSubstr("--dtype")));
  EXPECT_THAT([] { measure_roofline(0); }, ThrowsMessage<Error>(HasSubstr("--threads")));
}

TEST(CpuBackend, CopiesAndZeroesStridedRunsOfItsCache) {
  const auto backend = make_cpu_backend({.threads = 1});
  const auto parts = backend->cache_parts({.heads = 1, .kv_heads = 1, .head_size = 8});
  CacheMemory& cache = backend->allocate_cache(whole_shares(parts), {.pages = 1});
  const CopyRun spread{.destination = 1, .bytes = 2, .count = 3, .source_stride = 2, .destination_stride = 3};
  cache.copy_from_host(std::array{spread}, reinterpret_cast<const std::byte*>("abcdef"));
  cache.zero(std::array{ZeroRun{.offset = 2, .bytes = 1, .count = 2, .stride = 5}});
  std::string seen(9, '?');
  cache.copy_to_host(std::array{CopyRun{.bytes = 9}}, reinterpret_cast<std::byte*>(seen.data()));
  EXPECT_EQ(seen, std::string("\0a\0\0cd\0\0f", 9));
}

TEST(Cores, TheDefaultThreadCountFollowsTheAffinityMask) {
  std::thread([] {
    cpu_set_t mask;
    CPU_ZERO(&mask);
    CPU_SET(cpu::allowed_processors().back(), &mask);
    ASSERT_EQ(sched_setaffinity(0, sizeof(mask), &mask), 0);
    EXPECT_EQ(default_thread_count(), 1);
  }).join();
}

class CpuQuota : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }

  std::filesystem::path root_ = std::filesystem::temp_directory_path() / ("estafet-quota-" + random_hex(12));
};

TEST_F(CpuQuota, IsTheTightestOfTheEnclosingGroups) {
  write("proc/self/cgroup", "0::/pod/server\n");
  write("sys/fs/cgroup/pod/server/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu::cpu_quota(root_), std::nullopt);
  write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(cpu::cpu_quota(root_), 2.5);
}

TEST_F(CpuQuota, IsReadFromVersionOneToo) {
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/job\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "25000\n");
  write("sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "50000\n");
  EXPECT_EQ(cpu::cpu_quota(root_), 0.5);
}

}  // namespace
}  // namespace estafet
