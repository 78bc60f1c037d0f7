#include <random>

#include "cache/page_pools.h"
#include "cuda/fixture.h"

namespace estafet::cuda {
namespace {

// Three pools with pages of unequal sizes, whose load swings from one to another.
class SwingingPools : public testing::Test {
 protected:
  static std::vector<PartShare> parts() {
    const auto part = [](int layer, int64_t bytes, Retention retention) {
      return Part{.layer = layer, .name = "x", .tokens_per_row = 16, .cell_bytes = bytes, .retention = retention};
    };
    return whole_shares(
        std::array{part(0, 128, Retention::kAll), part(1, 448, Retention::kWindow), part(2, 1088, Retention::kState)});
  }

  CopyRun whole_page(int pool, PageId page) const {
    const PoolLayout& place = cache_.layout().pools[pool];
    return {.source = place.offset + page * place.page_bytes, .bytes = place.page_bytes};
  }

  std::vector<std::byte> read(int pool, PageId page) const {
    const CopyRun run = whole_page(pool, page);
    std::vector<std::byte> bytes(run.bytes);
    cache_.copy_to_host({&run, 1}, bytes.data());
    return bytes;
  }

  // As a transfer would, or a step that copies a page.
  void add_page(int pool) {
    Held added{PageRef::allocate(pools_, pool)};
    if (!held_[pool].empty() && random_() % 4 == 0) {
      const Held& other = held_[pool][random_() % held_[pool].size()];
      cache_.copy_page({pool, other.page.id(), added.page.id()});
      gpu_.finish_step()->wait();
      added.bytes = other.bytes;
    } else {
      CopyRun run = whole_page(pool, added.page.id());
      std::swap(run.source, run.destination);
      added.bytes.resize(run.bytes);
      std::ranges::generate(added.bytes, [&] { return static_cast<std::byte>(random_()); });
      cache_.copy_from_host({&run, 1}, added.bytes.data());
    }
    held_[pool].push_back(std::move(added));
  }

  void drop_page(int pool) {
    if (!held_[pool].empty()) held_[pool].erase(held_[pool].begin() + static_cast<int>(random_() % held_[pool].size()));
  }

  struct Held {
    PageRef page;
    std::vector<std::byte> bytes;
  };

  static constexpr int64_t kBudget = 12000;

  GpuBackend gpu_{{}};
  CacheMemory& cache_ = gpu_.allocate_cache(parts(), {.pages = 1000, .budget = kBudget});
  PagePools pools_{cache_.layout(), [this](int pool, Range pages) { cache_.discard(pool, pages); }};
  std::array<std::vector<Held>, 3> held_;
  std::mt19937 random_{1};
};

TEST_F(SwingingPools, EachCanHaveTheWholeBudgetAndNoPageChanges) {
  const PoolMemory& memory = static_cast<DeviceCache&>(cache_).memory();
  ASSERT_TRUE(memory.is_shared());
  for (const int growing : {0, 2, 1, 0, 1, 2, 0}) {
    while (count_of(held_[growing]) < cache_.layout().pools[growing].pages) {
      pools_.has_room_in(growing) ? add_page(growing) : drop_page((growing + 1 + static_cast<int>(random_() % 2)) % 3);
      if (random_() % 16 != 0) continue;
      for (int pool = 0; pool < 3; ++pool) {
        for (const Held& each : held_[pool]) ASSERT_EQ(read(pool, each.page.id()), each.bytes);
      }
    }
  }
  EXPECT_GT(memory.epoch(), 6);
}

TEST_F(SwingingPools, RunsMayCrossPages) {
  std::vector<std::byte> host(2000);
  std::ranges::generate(host, [&] { return static_cast<std::byte>(random_()); });
  const int64_t last_page = cache_.layout().pools[1].offset - 128;
  for (const CopyRun run :
       {CopyRun{0, 100, 300, 3, 300, 333}, CopyRun{7, 5, 9, 100, 9, 20}, CopyRun{0, last_page, 700}}) {
    cache_.copy_from_host({&run, 1}, host.data());
    const CopyRun back{run.destination, run.source, run.bytes, run.count, run.destination_stride, run.source_stride};
    std::vector<std::byte> returned(host.size());
    cache_.copy_to_host({&back, 1}, returned.data());
    const auto span_of = [&](const auto& bytes) { return std::span(bytes).subspan(run.source, run.bytes * run.count); };
    EXPECT_TRUE(std::ranges::equal(span_of(returned), span_of(host)));
  }
}

}  // namespace
}  // namespace estafet::cuda
