#include "scheduler/draft_lengths.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace estafet {
namespace {

struct Setting {
  int streams = 1;
  double chance = 0;      // that a guess is right
  double row_cost = 0.1;  // a step takes 1 for the weights, and this for each token
  double drafter_cost = 0;
};

// Over no speculation, with steps whose times vary by a tenth and are now and then ten times as long.
double speed_up(DraftLengths& lengths, const Setting& setting) {
  std::mt19937 random(1);
  const auto uniform = [&] { return static_cast<double>(random()) / std::mt19937::max(); };
  const int streams = setting.streams;
  int streak = 0;
  int proposed = 0;
  double tokens = 0;
  double time = 0;
  for (int step = 0; step < 3000; ++step) {
    const int verified = lengths.to_verify(streak, streams, proposed);
    const int next = lengths.to_propose(streak + std::min(verified + 1, proposed), streams);
    ++tokens;
    for (int guess = 0; guess < std::min(verified + 1, proposed); ++guess) {
      const bool right = uniform() < setting.chance;
      lengths.observe_guess(streak, right);
      streak = right ? streak + 1 : 0;
      if (!right) break;
      if (guess < verified) ++tokens;
    }
    proposed = next;
    if (proposed == 0) streak = 0;
    const double model = 1 + setting.row_cost * streams * (1 + verified);
    const double drafter = setting.drafter_cost * proposed;
    const double noise = uniform() < 0.01 ? 10 : 0.9 + 0.2 * uniform();
    lengths.observe_step({streams, false, verified * streams, proposed * streams, model * noise, drafter});
    time += model + drafter;
  }
  return tokens * (1 + setting.row_cost * streams) / time;
}

double speed_up(const Setting& setting) {
  DraftLengths lengths;
  return speed_up(lengths, setting);
}

TEST(DraftLengths, GoodGuessesPay) {
  EXPECT_GT(speed_up({.chance = 0.95}), 3.5);
  EXPECT_GT(speed_up({.chance = 0.8, .drafter_cost = 0.15}), 1.5);
  EXPECT_GT(speed_up({.streams = 16, .chance = 0.9, .row_cost = 0.01}), 2.5);
}

TEST(DraftLengths, DraftsThatDoNotPayCostLittle) {
  EXPECT_GT(speed_up({.chance = 0.05}), 0.98);
  EXPECT_GT(speed_up({.chance = 0.3, .row_cost = 2}), 0.97);
  EXPECT_GT(speed_up({.chance = 0.1, .drafter_cost = 0.3}), 0.97);
  EXPECT_GT(speed_up({.chance = 0.9, .drafter_cost = 1.5}), 0.97);
  EXPECT_GT(speed_up({.streams = 128, .chance = 0.8}), 0.98);
}

TEST(DraftLengths, DraftingResumesWhenGuessesImprove) {
  DraftLengths lengths;
  speed_up(lengths, {.chance = 0, .drafter_cost = 0.1});
  EXPECT_GT(speed_up(lengths, {.chance = 0.9, .drafter_cost = 0.1}), 2);
}

}  // namespace
}  // namespace estafet
