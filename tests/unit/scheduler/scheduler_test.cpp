#include "scheduler/scheduler.h"

#include <gmock/gmock.h>

#include <numeric>

namespace estafet {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;

SequenceSpec sequence_of(SequenceId id, int tokens, int priority = 0) {
  std::vector<TokenId> prompt(tokens);
  std::iota(prompt.begin(), prompt.end(), static_cast<TokenId>(1000 * id));
  return {.id = id, .priority = priority, .chain = TokenChain(prompt), .use = {.prompt_length = tokens}};
}

struct DenseCache {
  explicit DenseCache(int pages)
      : layout(make_layout(std::vector<Part>{{.name = "kv", .cell_bytes = 4}}, {.pages = pages})), pools(layout) {}

  CacheLayout layout;
  PagePools pools;
};

auto chunk_is(SequenceId id, int begin, int end) {
  return FieldsAre(id, Range{begin, end}, testing::_, 0, testing::_, std::nullopt, false);
}

// Runs a step, and gives a token to each sequence that earned one.
Schedule step(Scheduler& scheduler) {
  Schedule schedule = scheduler.next();
  if (!schedule.chunks.empty()) scheduler.retire_step();
  for (const Chunk& chunk : schedule.chunks) {
    if (chunk.tokens.end == count_of(scheduler.tokens(chunk.id))) scheduler.append(chunk.id, 7);
  }
  return schedule;
}

TEST(Scheduler, StreamsGoBeforeChunksOfPrompts) {
  DenseCache cache(100);
  Scheduler scheduler({.max_batched_tokens = 32}, cache.pools);
  scheduler.add(sequence_of(2, 10));
  step(scheduler);
  scheduler.add(sequence_of(1, 40));
  EXPECT_THAT(step(scheduler).chunks, ElementsAre(chunk_is(2, 10, 11), chunk_is(1, 0, 31)));
  EXPECT_THAT(step(scheduler).chunks, ElementsAre(chunk_is(2, 11, 12), chunk_is(1, 31, 40)));
}

// On a machine where a step costs 50 ms and each token 5 ms, and more as the context grows.
TEST(Scheduler, StreamsKeepTheirPaceWhileALongPromptArrives) {
  DenseCache cache(1000);
  Scheduler scheduler({.max_batched_tokens = 2048}, cache.pools);
  const auto timed_step = [&] {
    const Schedule schedule = scheduler.next();
    double seconds = 0.05;
    for (const Chunk& chunk : schedule.chunks) seconds += 0.005 * chunk.tokens.size() * (1 + chunk.tokens.end / 2000.0);
    scheduler.retire_step(seconds);
    if (scheduler.contains(1)) scheduler.append(1, 7);
    return seconds;
  };
  scheduler.add(sequence_of(1, 100));
  timed_step();
  scheduler.add(sequence_of(2, 10000));
  int steps = 0;
  for (; scheduler.pages(2).computed() < 6000; ++steps) EXPECT_LT(timed_step(), 0.6);
  EXPECT_LT(steps, 250);

  scheduler.remove(1);
  EXPECT_EQ(scheduler.next().chunks[0].tokens.size(), 2048);
}

TEST(Scheduler, AdmitsByPriorityThenArrival) {
  DenseCache cache(100);
  Scheduler scheduler({.max_sequences = 2}, cache.pools);
  scheduler.add(sequence_of(1, 4));
  scheduler.add(sequence_of(2, 4));
  scheduler.add(sequence_of(3, 4, -1));
  EXPECT_THAT(step(scheduler).chunks, ElementsAre(chunk_is(3, 0, 4), chunk_is(1, 0, 4)));
  EXPECT_EQ(scheduler.waiting_count(), 1);
}

TEST(Scheduler, NothingOvertakesAPromptThatDoesNotFit) {
  DenseCache cache(4);
  Scheduler scheduler({}, cache.pools);
  scheduler.add(sequence_of(1, 20));
  scheduler.add(sequence_of(2, 40));
  scheduler.add(sequence_of(3, 4));
  EXPECT_THAT(step(scheduler).chunks, ElementsAre(chunk_is(1, 0, 20)));
}

TEST(Scheduler, PreemptsTheLeastUrgent) {
  DenseCache cache(3);
  Scheduler scheduler({}, cache.pools);
  scheduler.add(sequence_of(1, 8, 5));
  scheduler.add(sequence_of(2, 16));
  scheduler.add(sequence_of(3, 8));
  step(scheduler);
  const Schedule schedule = step(scheduler);
  EXPECT_THAT(schedule.preempted, ElementsAre(1));
  EXPECT_THAT(schedule.chunks, ElementsAre(chunk_is(2, 16, 17), chunk_is(3, 8, 9)));
}

TEST(Scheduler, AnOverlappingStepWaitsWhereItWouldHaveToPreempt) {
  DenseCache cache(2);
  Scheduler scheduler({.overlap = true}, cache.pools);
  scheduler.add(sequence_of(1, 16));
  scheduler.add(sequence_of(2, 8));
  scheduler.next();
  for (const SequenceId id : {1, 2}) scheduler.expect(id, -1);
  EXPECT_THAT(scheduler.next().chunks, IsEmpty());
  scheduler.retire_step();
  for (const SequenceId id : {1, 2}) scheduler.append(id, 7);
  EXPECT_THAT(scheduler.next().preempted, ElementsAre(2));
}

TEST(Scheduler, ACachedPromptStillRunsItsLastToken) {
  DenseCache cache(100);
  Scheduler scheduler({}, cache.pools);
  scheduler.add(sequence_of(1, 32));
  step(scheduler);
  SequenceSpec again = sequence_of(1, 32);
  again.id = 2;
  scheduler.remove(1);
  scheduler.add(again);
  EXPECT_THAT(step(scheduler).chunks, ElementsAre(chunk_is(2, 16, 32)));
}

TEST(Scheduler, StepsInFlightPinThePagesOfARemovedSequence) {
  DenseCache cache(100);
  Scheduler scheduler({.max_batched_tokens = 16}, cache.pools);
  scheduler.add(sequence_of(1, 40));
  scheduler.next();
  EXPECT_THAT(scheduler.next().chunks, ElementsAre(chunk_is(1, 16, 32)));
  scheduler.remove(1);
  scheduler.retire_step();
  EXPECT_EQ(cache.pools.held(), 3);
  scheduler.retire_step();
  EXPECT_EQ(cache.pools.held(), 0);
}

TEST(Scheduler, ALoadStartsEarlyOnlyWithPagesThatNoOneAheadNeeds) {
  DenseCache cache(5);
  Scheduler scheduler({}, cache.pools);
  SequenceSpec loading = sequence_of(2, 40);
  loading.loadable.tokens = 39;
  scheduler.add(sequence_of(1, 40));
  scheduler.add(loading);
  EXPECT_THAT(scheduler.admit_loads(), IsEmpty());
  scheduler.remove(1);
  EXPECT_THAT(scheduler.admit_loads(), ElementsAre(FieldsAre(2, 0, Range{0, 39})));
  EXPECT_THAT(step(scheduler).chunks, IsEmpty());
  scheduler.finish_load(2);
  EXPECT_THAT(step(scheduler).chunks, ElementsAre(chunk_is(2, 39, 40)));
}

}  // namespace
}  // namespace estafet
