#include "cache/page_pools.h"

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "cache/paged_memory.h"

namespace estafet {
namespace {

using testing::ElementsAre;

constexpr int kRowPool = 0;
constexpr int kStatePool = 1;
constexpr int64_t kRowPageBytes = 64 << 10;

// A state takes as much as four pages of rows.
CacheLayout rows_and_state(int budget_in_row_pages, AxisOrder order = AxisOrder::kBLHNC) {
  const std::vector<Part> parts{{.name = "kv", .cell_bytes = kRowPageBytes / 16},
                                {.name = "state", .cell_bytes = 4 * kRowPageBytes, .retention = Retention::kState}};
  return make_layout(parts, {.pages = 1000, .order = order, .budget = budget_in_row_pages * kRowPageBytes});
}

void leave_published(PagePools& pools, int pool, uint64_t key) {
  pools.publish(pool, PageRef::allocate(pools, pool).id(), {.key = {.low = key}});
}

TEST(PagePools, ReusesTouchedPagesBeforeNewOnes) {
  const CacheLayout layout = rows_and_state(100);
  PagePools pools(layout);
  allocate_live_pages(pools, 32);
  EXPECT_THAT(allocate_live_pages(pools, 48)->tables()[kRowPool], ElementsAre(0, 1, 2));
}

TEST(PagePools, EvictsAContinuationBeforeItsPrefix) {
  const CacheLayout layout = rows_and_state(2);
  PagePools pools(layout);
  {
    HeldPages pages(pools);
    for (const PageId page : {0, 1}) {
      pages.allocate(kRowPool, page);
      pools.publish(kRowPool, page, {.key = {.low = 1U + page}});
    }
  }
  EXPECT_EQ(pools.usage(), 0);
  PageRef::allocate(pools, kRowPool);
  EXPECT_EQ(pools.find(kRowPool, {.low = 1}), 0);
  EXPECT_EQ(pools.find(kRowPool, {.low = 2}), kNoPage);
}

TEST(PagePools, ASharedPageIsHeldUntilItsLastHolderGoes) {
  const CacheLayout layout = rows_and_state(8);
  PagePools pools(layout);
  SharedPages first = allocate_live_pages(pools, 32);
  EXPECT_EQ(pools.usage(), 0.75);
  const HeldPages second(pools, {{first->tables()[kRowPool][0]}});
  first = nullptr;
  EXPECT_EQ(pools.usage(), 0.125);
}

TEST(PagePools, AllPoolsShareOneOrderOfEviction) {
  const CacheLayout layout = rows_and_state(6);
  PagePools pools(layout);
  leave_published(pools, kRowPool, 1);
  leave_published(pools, kStatePool, 2);
  leave_published(pools, kRowPool, 3);
  leave_published(pools, kRowPool, 4);
  EXPECT_EQ(pools.find(kRowPool, {.low = 1}), kNoPage);
  EXPECT_NE(pools.find(kStatePool, {.low = 2}), kNoPage);
  leave_published(pools, kRowPool, 5);
  EXPECT_EQ(pools.find(kStatePool, {.low = 2}), kNoPage);
  EXPECT_NE(pools.find(kRowPool, {.low = 3}), kNoPage);
}

int64_t resident_bytes(const PagedMemory& memory, int64_t bytes) {
  const int64_t unit = sysconf(_SC_PAGESIZE);
  std::vector<unsigned char> flags(ceil_div(bytes, unit));
  EXPECT_EQ(mincore(memory.data(), bytes, flags.data()), 0);
  return unit * std::ranges::count_if(flags, [](unsigned char flag) { return (flag & 1U) != 0; });
}

TEST(PagePools, ResidentMemoryStaysWithinTheBudgetAsTheLoadShifts) {
  const CacheLayout layout = rows_and_state(16, AxisOrder::kLBHNC);
  PagedMemory memory(layout);
  PagePools pools(layout, [&](int pool, Range pages) { memory.discard(pool, pages); });
  uint64_t key = 0;
  for (const int pool : {kRowPool, kStatePool, kRowPool}) {
    HeldPages pages(pools);
    for (int index = 0; pools.has_room_in(pool); ++index) {
      pages.allocate(pool, index);
      const PageId page = pages.tables()[pool][index];
      pools.publish(pool, page, {.key = {.low = ++key}});
      const ZeroRun extent = page_extents(layout, pool, {page, page + 1}).front();
      std::memset(memory.data() + extent.offset, 1, extent.bytes);
    }
    EXPECT_EQ(pools.usage(), 1);
    EXPECT_EQ(resident_bytes(memory, layout.bytes), layout.budget);
  }
}

}  // namespace
}  // namespace estafet
