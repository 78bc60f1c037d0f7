#include <gmock/gmock.h>

#include <map>
#include <random>
#include <set>

#include "scheduler/scheduler.h"

namespace estafet {
namespace {

class AdapterTurns : public testing::Test {
 protected:
  void add(SequenceId id, const std::string& adapter, int loadable = 0) {
    adapters_[id] = adapter;
    const std::vector<TokenId> prompt(4, static_cast<TokenId>(id));
    scheduler_.add({.id = id,
                    .chain = TokenChain(prompt),
                    .use = {.prompt_length = 4},
                    .loadable = {.tokens = loadable},
                    .adapter = adapter});
  }

  // The sequences that ran. It checks that the ranks would have each one's adapter in its slot.
  std::set<SequenceId> run_step() {
    const Schedule schedule = scheduler_.next();
    std::set<SequenceId> ran;
    for (const Chunk& chunk : schedule.chunks) {
      if (chunk.loads_adapter) slots_.at(chunk.adapter_slot.value()) = adapters_[chunk.id];
      loads_ += chunk.loads_adapter ? 1 : 0;
      ran.insert(chunk.id);
    }
    for (const Chunk& chunk : schedule.chunks) {
      EXPECT_EQ(chunk.adapter_slot ? slots_.at(*chunk.adapter_slot) : "", adapters_[chunk.id]);
    }
    if (!ran.empty()) scheduler_.retire_step();
    for (const SequenceId id : ran) scheduler_.append(id, 7);
    return ran;
  }

  CacheLayout layout_ = make_layout(std::vector<Part>{{.name = "kv", .cell_bytes = 4}}, {.pages = 100});
  PagePools pools_{layout_};
  Scheduler scheduler_{{.max_adapters = 2}, pools_};
  std::map<SequenceId, std::string> adapters_;
  std::vector<std::string> slots_{2};
  int loads_ = 0;
};

TEST_F(AdapterTurns, ATurnIsForThoseThatHadArrivedAndTheBaseModelNeverWaits) {
  for (SequenceId id = 1; const char* adapter : {"a", "b", "c", "a", "c"}) add(id++, adapter);
  EXPECT_THAT(run_step(), testing::ElementsAre(1, 2, 4));
  add(6, "b");
  add(7, "");
  EXPECT_THAT(run_step(), testing::ElementsAre(1, 2, 4, 7));
  scheduler_.remove(2);
  EXPECT_THAT(run_step(), testing::ElementsAre(1, 3, 4, 5, 7));
  EXPECT_EQ(loads_, 3);
}

TEST_F(AdapterTurns, AnIdleAdapterIsNotLoadedAgain) {
  for (SequenceId id = 1; const char* adapter : {"a", "b", "a", "c", "a"}) {
    add(id, adapter);
    run_step();
    scheduler_.remove(id++);
  }
  EXPECT_EQ(loads_, 3);
}

TEST_F(AdapterTurns, ATransferTakesNoSlotThatAnEarlierSequenceWaitsFor) {
  add(1, "a");
  run_step();
  add(2, "b");
  add(3, "c", /*loadable=*/3);
  EXPECT_THAT(scheduler_.admit_loads(), testing::IsEmpty());
  EXPECT_THAT(run_step(), testing::ElementsAre(1, 2));
}

TEST_F(AdapterTurns, NoAdapterStarvesBesideBusyOnes) {
  constexpr int kLongestLife = 6;
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::map<SequenceId, int> steps_left;
  for (SequenceId now = 1; now < 400; ++now) {
    add(now, random() % 10 == 0 ? "rare" : std::string(1, static_cast<char>('a' + random() % 3)));
    steps_left[now] = 1 + static_cast<int>(random() % kLongestLife);
    for (const SequenceId id : run_step()) {
      if (--steps_left[id] > 0) continue;
      scheduler_.remove(id);
      steps_left.erase(id);
    }
    // Three other adapters may each have a turn first, and then its own.
    ASSERT_TRUE(steps_left.empty() || now - steps_left.begin()->first <= 5 * kLongestLife) << now;
  }
}

}  // namespace
}  // namespace estafet
