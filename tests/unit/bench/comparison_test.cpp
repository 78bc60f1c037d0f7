#include "bench/comparison.h"

#include <gmock/gmock.h>

namespace estafet::bench {
namespace {

using testing::ElementsAre;

TEST(Comparison, ReversesTheOrderEachRoundAndPairsTheRunsOfARound) {
  double turn = 0;
  const Comparison comparison{.runs = take_turns(3, 2, [&](int /*server*/) { return ++turn; })};
  EXPECT_THAT(comparison.runs, ElementsAre(ElementsAre(1, 6), ElementsAre(2, 5), ElementsAre(3, 4)));
  EXPECT_THAT(comparison.ratios(2), ElementsAre(3, 4.0 / 6));
}

}  // namespace
}  // namespace estafet::bench
