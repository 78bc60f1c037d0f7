#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "base/log.h"
#include "engine/simulator/simulation.h"

namespace estafet {
namespace {

#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
constexpr int kSlowdown = 20;
#else
constexpr int kSlowdown = 1;
#endif

uint64_t number_from_environment(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

// To replay a failure, set ESTAFET_FIRST_SEED to its seed and ESTAFET_SEEDS to 1.
Tally simulate_seeds(Scenario scenario, uint64_t usual_count) {
  set_log_level(LogLevel::kOff);
  const uint64_t first = number_from_environment("ESTAFET_FIRST_SEED", 0);
  const uint64_t count = number_from_environment("ESTAFET_SEEDS", usual_count / kSlowdown);
  Tally tally;
  for (uint64_t seed = first; seed < first + count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    simulate(scenario, seed, tally);
  }
  return tally;
}

// One seed need not meet every kind of event that the usual ones do together.
bool is_replay() { return number_from_environment("ESTAFET_SEEDS", 0) == 1; }

TEST(Simulator, OneInstanceAnswersAsASoloRunDoes) {
  Tally tally = simulate_seeds(Scenario::kAlone, 1000);
  if (is_replay()) return;
  EXPECT_GT(tally[EngineCounter::kPreemptions], 0);
  EXPECT_GT(tally.placeholders, 0);
  EXPECT_GT(tally.head_rows.exact, 0);
  EXPECT_GT(tally[EngineCounter::kPrefixCacheHits], 0);
  EXPECT_GT(tally[EngineCounter::kExternalCacheHits], 0);
  EXPECT_GT(tally[EngineCounter::kAcceptedDraftTokens], 0);
  EXPECT_GT(tally[EngineCounter::kDraftTokens], tally[EngineCounter::kAcceptedDraftTokens]);
}

TEST(Simulator, AbortsAndPreemptionsLeaveNoLeaseToRunOut) {
  Tally tally = simulate_seeds(Scenario::kOrderly, 1000);
  EXPECT_EQ(tally[EngineCounter::kFailedTransfers], 0);
  EXPECT_EQ(tally[EngineCounter::kExpiredLeases], 0);
  if (is_replay()) return;
  EXPECT_GT(tally[EngineCounter::kPromptTokensTransferred], 0);
  EXPECT_GT(tally[EngineCounter::kPreemptions], 0);
}

TEST(Simulator, FaultsGiveNoWrongTokenAndLoseNoPage) {
  Tally tally = simulate_seeds(Scenario::kHostile, 3000);
  if (is_replay()) return;
  EXPECT_GT(tally[EngineCounter::kPromptTokensTransferred], 0);
  EXPECT_GT(tally[EngineCounter::kFailedTransfers], 0);
  EXPECT_GT(tally.head_rows.blank, 0);
  EXPECT_GT(tally[EngineCounter::kExpiredLeases], 0);
}

}  // namespace
}  // namespace estafet
