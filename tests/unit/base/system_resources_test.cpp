#include "base/system_resources.h"

#include <gtest/gtest.h>

#include <string>

#include "base/scratch_tree.h"

namespace estafet {
namespace {

class SystemMemoryTest : public testing::Test {
 protected:
  static constexpr int64_t kMachineBytes = 1000 * 1024;

  SystemMemoryTest() { tree_.write("proc/meminfo", "MemTotal: 4000 kB\nMemFree: 10 kB\nMemAvailable:    1000 kB\n"); }

  void join(std::string_view groups) { tree_.write("proc/self/cgroup", groups); }
  void set(const std::string& file, std::string_view value) { tree_.write("sys/fs/cgroup/" + file, value); }
  int64_t available() const { return available_memory_bytes(tree_.root()); }

  ScratchTree tree_;
};

TEST_F(SystemMemoryTest, WithoutCgroupsTheMachineDecides) { EXPECT_EQ(available(), kMachineBytes); }

TEST_F(SystemMemoryTest, UnlimitedGroupsChangeNothing) {
  join("4:memory:/a\n0::/a\n");
  set("a/memory.max", "max\n");
  set("a/memory.current", "500\n");
  set("memory/a/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(available(), kMachineBytes);
}

TEST_F(SystemMemoryTest, FileCacheIsFreeButSharedMemoryIsNot) {
  join("0::/a\n");
  set("a/memory.max", "9000\n");
  set("a/memory.current", "8000\n");
  set("a/memory.stat", "anon 1000\nfile 7000\nshmem 2000\ninactive_file 3000\nactive_file 2000\n");
  EXPECT_EQ(available(), 6000);
}

TEST_F(SystemMemoryTest, TheTightestAncestorDecides) {
  join("0::/a/b/c\n");
  set("a/memory.max", "9000\n");
  set("a/memory.current", "7000\n");
  set("a/b/c/memory.max", "5000\n");
  set("a/b/c/memory.current", "1000\n");
  EXPECT_EQ(available(), 2000);
  set("a/b/memory.high", "1500\n");
  EXPECT_EQ(available(), 1500);
}

TEST_F(SystemMemoryTest, Version1CountsDescendants) {
  join("5:cpu,cpuacct:/other\n4:blkio,memory:/a:b\n0::/\n");
  set("memory/other/memory.limit_in_bytes", "1\n");
  set("memory/a:b/memory.limit_in_bytes", "9000\n");
  set("memory/a:b/memory.usage_in_bytes", "8000\n");
  set("memory/a:b/memory.stat", "inactive_file 1\ntotal_inactive_file 3000\ntotal_active_file 500\n");
  EXPECT_EQ(available(), 4500);
}

TEST_F(SystemMemoryTest, AContainerSeesItsOwnGroupAtTheTop) {
  join("4:memory:/docker/abc\n");
  set("memory/memory.limit_in_bytes", "9000\n");
  EXPECT_EQ(available(), 9000);
}

TEST_F(SystemMemoryTest, AGroupPastItsLimitHasNothingLeft) {
  set("memory.max", "9000\n");
  set("memory.current", "9500\n");
  EXPECT_EQ(available(), 0);
}

}  // namespace
}  // namespace estafet
