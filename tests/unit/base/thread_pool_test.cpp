#include "base/thread_pool.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <ctime>
#include <latch>
#include <limits>
#include <stdexcept>
#include <thread>
#include <vector>

namespace estafet {
namespace {

TEST(ThreadPool, RunsEveryIndexOnceAndOneTaskAtATimeOnEachThread) {
  for (const int threads : {1, 2, 5, 20}) {
    ThreadPool pool(threads);
    std::vector<std::atomic<bool>> busy(threads);
    for (int round = 0; round < 500; ++round) {
      std::vector<int> visits(round % 67);
      pool.run(round % 67, [&](int index, int thread) {
        EXPECT_FALSE(busy.at(thread).exchange(true));
        ++visits[index];
        busy[thread] = false;
      });
      ASSERT_EQ(std::ranges::count(visits, 1), round % 67);
    }
  }
}

// Shares of more tasks than they have pieces, and workers that fall asleep between the loops.
TEST(ThreadPool, RunsLongAndShortLoopsInTurn) {
  for (const int threads : {3, 64}) {
    ThreadPool pool(threads);
    for (const int count : {40'000, 2, 1'537, 63, 65, 33'000, 9}) {
      std::vector<int> visits(count);
      pool.run(count, [&](int index, int /*thread*/) { ++visits[index]; });
      ASSERT_EQ(std::ranges::count(visits, 1), count);
      std::this_thread::sleep_for(std::chrono::milliseconds(3));
    }
  }
}

TEST(ThreadPool, WakesEverySleeper) {
  ThreadPool pool(30);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::latch all_threads(30);
  std::vector<int> tasks(30);
  pool.run(30, [&](int /*index*/, int thread) {
    ++tasks[thread];
    all_threads.arrive_and_wait();
  });
  EXPECT_EQ(tasks, std::vector<int>(30, 1));
}

TEST(ThreadPool, OtherThreadsTakeTheShareOfOneThatIsHeldUp) {
  ThreadPool pool(2);
  std::latch others(7);
  std::atomic<int> finished = 0;
  pool.run(8, [&](int index, int /*thread*/) {
    if (index == 4) {
      others.wait();
      EXPECT_EQ(finished, 7);
    } else {
      ++finished;
      others.count_down();
    }
  });
}

TEST(ThreadSpacing, LeavesAThreadFreeToRunWhereItCouldBefore) {
  cpu_set_t before;
  cpu_set_t after;
  ASSERT_EQ(sched_getaffinity(0, sizeof(before), &before), 0);
  ThreadSpacing spacing(3);
  for (int thread = 0; thread < 3; ++thread) spacing.arrive(thread);
  ASSERT_EQ(sched_getaffinity(0, sizeof(after), &after), 0);
  EXPECT_TRUE(CPU_EQUAL(&before, &after));
}

TEST(ThreadPool, RethrowsAndStaysUsable) {
  ThreadPool pool(3);
  EXPECT_THROW(pool.run(100, [](int, int) { throw std::runtime_error("failed"); }), std::runtime_error);
  std::atomic<int> sum = 0;
  pool.run(100, [&](int index, int /*thread*/) { sum += index; });
  EXPECT_EQ(sum, 4950);
}

TEST(ThreadPool, FlushesDenormalsOnEveryThreadAndOnlyInTasks) {
  const auto half_of_least_normal = [] {
    volatile float least = std::numeric_limits<float>::min();
    return least / 2;
  };
  ThreadPool pool(3);
  std::latch all_threads(3);
  std::vector<float> results(3, 1);
  pool.run(3, [&](int index, int /*thread*/) {
    all_threads.arrive_and_wait();
    results[index] = half_of_least_normal();
  });
  EXPECT_EQ(results, std::vector<float>(3, 0));
  EXPECT_GT(half_of_least_normal(), 0);
}

TEST(ThreadPool, UsesNoProcessorWhenIdle) {
  ThreadPool pool(4);
  pool.run(64, [](int, int) {});
  const auto is_quiet = [] {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return std::clock() - before < CLOCKS_PER_SEC / 500;
  };
  bool quiet = false;
  for (int attempt = 0; attempt < 100 && !quiet; ++attempt) quiet = is_quiet();
  EXPECT_TRUE(quiet);
}

}  // namespace
}  // namespace estafet
