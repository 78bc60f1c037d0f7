#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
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

// A broken invariant aborts, so GoogleTest's trace would never name the seed.
std::array<char, 64> note_on_abort{};

void write_note_on_abort(int signal) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, note_on_abort.data(), strlen(note_on_abort.data()));
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// To replay a failure, set ESTAFET_FIRST_SEED to its seed and ESTAFET_SEEDS to 1.
class Simulator : public testing::Test {
 protected:
  // False if it ran fewer seeds than usual. Those need not meet every kind of event.
  bool simulate_seeds(Scenario scenario, uint64_t usual_count) {
    set_log_level(LogLevel::kOff);
    const uint64_t first = number_from_environment("ESTAFET_FIRST_SEED", 0);
    const uint64_t count = number_from_environment("ESTAFET_SEEDS", usual_count / kSlowdown);
    const auto earlier_handler = std::signal(SIGABRT, write_note_on_abort);
    for (uint64_t seed = first; seed < first + count && !HasFailure(); ++seed) {
      SCOPED_TRACE("seed " + std::to_string(seed));
      *fmt::format_to(note_on_abort.data(), "The simulator's seed was {}\n", seed) = '\0';
      simulate(scenario, seed, tally);
    }
    std::signal(SIGABRT, earlier_handler);
    return count >= usual_count / kSlowdown;
  }

  Tally tally;
};

TEST_F(Simulator, OneInstanceAnswersAsASoloRunDoes) {
  if (!simulate_seeds(Scenario::kAlone, 1000)) return;
  EXPECT_GT(tally[EngineCounter::kPreemptions], 0);
  EXPECT_GT(tally.placeholders, 0);
  EXPECT_GT(tally.image_rows, 0);
  EXPECT_GT(tally.head_rows.exact, 0);
  EXPECT_GT(tally[EngineCounter::kPrefixCacheHits], 0);
  EXPECT_GT(tally[EngineCounter::kExternalCacheHits], 0);
  EXPECT_GT(tally[EngineCounter::kAcceptedDraftTokens], 0);
  EXPECT_GT(tally[EngineCounter::kDraftTokens], tally[EngineCounter::kAcceptedDraftTokens]);
}

TEST_F(Simulator, AbortsAndPreemptionsLeaveNoLeaseToRunOut) {
  const bool ran_all = simulate_seeds(Scenario::kOrderly, 1000);
  EXPECT_EQ(tally[EngineCounter::kFailedTransfers], 0);
  EXPECT_EQ(tally[EngineCounter::kExpiredLeases], 0);
  if (!ran_all) return;
  EXPECT_GT(tally[EngineCounter::kPromptTokensTransferred], 0);
  EXPECT_GT(tally[EngineCounter::kPreemptions], 0);
}

TEST_F(Simulator, FaultsGiveNoWrongTokenAndLoseNoPage) {
  if (!simulate_seeds(Scenario::kHostile, 3000)) return;
  EXPECT_GT(tally[EngineCounter::kPromptTokensTransferred], 0);
  EXPECT_GT(tally[EngineCounter::kFailedTransfers], 0);
  EXPECT_GT(tally.head_rows.blank, 0);
  EXPECT_GT(tally[EngineCounter::kExpiredLeases], 0);
}

}  // namespace
}  // namespace estafet
