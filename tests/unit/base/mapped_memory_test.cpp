#include "base/mapped_memory.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "base/error.h"

namespace estafet {
namespace {

size_t resident_bytes(const MappedMemory& memory) {
  const size_t page = sysconf(_SC_PAGESIZE);
  std::vector<unsigned char> pages(memory.size() / page + 1);
  EXPECT_EQ(mincore(memory.data(), memory.size(), pages.data()), 0);
  return page * std::ranges::count_if(pages, [](unsigned char flags) { return (flags & 1U) != 0; });
}

TEST(MappedMemory, IsZeroAndResidentOnlyWhereTouched) {
  for (const PageSize page_size : {PageSize::kHuge, PageSize::kSmall}) {
    const MappedMemory memory((size_t{64} << 20U) + 1, page_size);
    EXPECT_EQ(resident_bytes(memory), 0U);
    memory.data()[1] = std::byte{1};
    EXPECT_LE(resident_bytes(memory), size_t{2} << 20U);
    EXPECT_EQ(memory.data()[0], std::byte{0});
    EXPECT_EQ(memory.data()[memory.size() - 1], std::byte{0});
  }
}

TEST(MappedMemory, MayBeEmpty) { EXPECT_EQ(MappedMemory(0).data(), nullptr); }

TEST(MappedMemory, RefusesMoreThanTheAddressSpace) {
  EXPECT_THROW(MappedMemory{size_t{1} << 60U}, Error);
  EXPECT_THROW(MappedMemory{std::numeric_limits<size_t>::max()}, Error);
}

}  // namespace
}  // namespace estafet
