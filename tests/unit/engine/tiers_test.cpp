#include <gtest/gtest.h>

#include <array>

#include "engine/handover_fixture.h"

// What the tiers save, which the simulator cannot tell: it checks only that answers are right.
namespace estafet {
namespace {

class TiersTest : public HandoverTest {
 protected:
  using enum HashingLayer::Kind;
  static constexpr int kWriter = kPrefill;
  static constexpr int kReader = kDecode;

  TiersTest() {
    prefill_options_.geometry.pages = 200;
    decode_options_.geometry = {.block_size = 64, .pages = 50, .order = AxisOrder::kLHBNC};
    prefill_options_.tiers = decode_options_.tiers = TierOptions{.disks = {cluster_.disk}};
  }

  void expect_cached(int member, const Request& request, int tokens) {
    expect_right(submit(member, request), request, tokens);
  }

  TierStatistics statistics(int member) { return *engine(member).status().tiers; }

  FakeDisk& disk_ = *cluster_.disk;
};

TEST_F(TiersTest, EveryRetentionResumesInAnotherLayoutEvenWithoutPrefixCaching) {
  cluster_.layers = {{kState}, {kWindow, 20}, {kFull}, {kCompressed}};
  prefill_options_.prefix_caching = false;
  start();
  expect_cached(kWriter, request_of(300), 0);
  expect_cached(kReader, request_of(300), 288);
  expect_cached(kWriter, request_of(300), 288);
  Request salted = request_of(300);
  salted.cache_salt = "salt";
  expect_cached(kReader, salted, 0);
  expect_idle();
}

TEST_F(TiersTest, AnAdaptersKvComesFromNoCacheTierOrPeerButItsOwn) {
  prefill_options_.max_adapters = decode_options_.max_adapters = 1;
  start();
  const auto adapted = [](const char* digest) {
    Request request = request_of(100);
    request.adapter = std::make_shared<Adapter>(Adapter{.name = "same", .digest = digest});
    return request;
  };
  expect_cached(kWriter, request_of(100), 0);
  expect_cached(kWriter, adapted("a"), 0);
  expect_cached(kReader, adapted("b"), 0);
  expect_cached(kReader, adapted("a"), 96);
  finish(prefill(adapted("a")));
  expect_right(decode(adapted("c")), adapted("c"), 0);
  EXPECT_EQ(cluster_.tally[EngineCounter::kFailedTransfers], 1);
  expect_idle();
}

TEST_F(TiersTest, APromptResumesAtTheBoundaryThatEveryPartHas) {
  cluster_.layers = {{kState}, {kFull}};
  start();
  expect_cached(kWriter, request_of(600), 0);
  expect_cached(kReader, request_of(500), 256);
}

TEST_F(TiersTest, EachEntryTakesOnlyItsOwnBytes) {
  cluster_.layers = {{kState}, {kWindow, 20}, {kFull}, {kFull}};
  prefill_options_.tiers->host_bytes = 1 << 20;
  start();
  expect_cached(kWriter, request_of(100), 0);
  int64_t bytes = 0;
  for (const Part& part : parts_of_layers(cluster_.layers)) {
    bytes += part.heads * part.cell_bytes * (part.retention == Retention::kState ? 1 : 96 / part.tokens_per_row);
  }
  EXPECT_EQ(statistics(kWriter).host_bytes, bytes);
  EXPECT_EQ(statistics(kWriter).written_bytes, bytes);
}

TEST_F(TiersTest, AHostTierThatIsTooSmallKeepsThePromptsStart) {
  const int64_t page = page_bytes(whole_shares(parts_of_layers(cluster_.layers)), 16);
  prefill_options_.tiers = TierOptions{.host_bytes = 3 * page};
  start();
  for (const int variant : {0, 1}) {
    expect_cached(kWriter, request_of(100, variant), 0);
    engine(kWriter).reset_prefix_cache();
    expect_cached(kWriter, request_of(100, variant), 48);
  }
}

TEST_F(TiersTest, ADamagedEntryEndsTheHitAndIsStoredAgain) {
  start();
  for (int tokens = 17; tokens < 100; tokens += 16) expect_cached(kWriter, request_of(tokens), tokens - 17);
  disk_.entries[disk_.written[4]] = nullptr;
  cluster_.restart(kWriter);
  expect_cached(kWriter, request_of(100), 64);
  expect_cached(kReader, request_of(100), 96);
}

TEST_F(TiersTest, ADiskThatHangsDelaysOneRequestAndHoldsNoPage) {
  start();
  expect_cached(kWriter, request_of(100), 0);
  disk_.hangs = true;
  expect_cached(kReader, request_of(100), 0);
  finish(submit(kReader, request_of(100, 1)), 6);
  expect_idle();
  disk_.hangs = false;
  expect_idle();
  expect_cached(kWriter, request_of(100, 1), 64);
}

TEST_F(TiersTest, AFullDiskFailsNoRequest) {
  start();
  disk_.is_full = true;
  expect_cached(kWriter, request_of(100), 0);
  EXPECT_EQ(statistics(kWriter).failed_writes, 6);
  disk_.is_full = false;
  expect_cached(kWriter, request_of(100), 96);
  expect_cached(kReader, request_of(100), 96);
}

TEST_F(TiersTest, APreemptedRequestReturnsWhileItsPagesAreBeingStored) {
  prefill_options_.geometry.pages = 8;
  prefill_options_.tiers = TierOptions{.host_bytes = 1 << 20};
  start();
  std::array requests{request_of(60), request_of(60, 1)};
  for (Request& request : requests) request.max_tokens = 60;
  const std::array legs{&submit(kWriter, requests[0]), &submit(kWriter, requests[1])};
  for (int steps = 0; steps < 20; ++steps) step(kWriter);
  ASSERT_GT(cluster_.tally[EngineCounter::kPreemptions], 0);
  ASSERT_GT(statistics(kWriter).pending_stores, 0);
  for (const int index : {0, 1}) expect_right(*legs[index], requests[index], 0);
  expect_idle();
}

TEST_F(TiersTest, OnlyVerifiedTokensOfAHybridReachTheTier) {
  cluster_.layers = {{kState}, {kWindow, 20}, {kFull}};
  cluster_.drafting.wrong_one_in = 3;
  prefill_options_.speculation = SpeculationOptions{.draft_length = 5};
  prefill_options_.tiers->prompt_only = false;
  start();
  Request request = request_of(30);
  request.max_tokens = 62;
  const Leg& first = submit(kWriter, request);
  expect_right(first, request, 0);
  EXPECT_GT(cluster_.tally[EngineCounter::kDraftTokens], cluster_.tally[EngineCounter::kAcceptedDraftTokens]);
  expect_cached(kReader, next_turn(request, first, 1), 80);
}

TEST_F(TiersTest, ForeignArithmeticIsCountedAndMarksWhatFollowsUnlessStrict) {
  decode_options_.tiers->arithmetic = "other";
  start();
  expect_cached(kWriter, request_of(70), 0);
  expect_cached(kReader, request_of(130), 64);
  EXPECT_EQ(cluster_.tally[EngineCounter::kForeignArithmeticTransfers], 1);
  EXPECT_EQ(disk_.entries[disk_.written.back()]->arithmetic(), kMixedArithmetic);
  cluster_.members[kReader].options.tiers->strict_arithmetic = true;
  for (const int cached : {0, 128}) {
    cluster_.restart(kReader);
    expect_cached(kReader, request_of(130), cached);
  }
}

TEST_F(TiersTest, ForeignArithmeticIsStillKnownAfterAHandover) {
  decode_options_.tiers->arithmetic = "other";
  start();
  expect_cached(kDecode, request_of(70), 0);
  finish(prefill(request_of(100)));
  EXPECT_EQ(cluster_.tally[EngineCounter::kForeignArithmeticTransfers], 1);
  cluster_.restart(kDecode);
  expect_right(decode(request_of(100)), request_of(100), 99);
  EXPECT_EQ(cluster_.tally[EngineCounter::kForeignArithmeticTransfers], 2);
  expect_idle();

  cluster_.members[kDecode].options.transfer = {.strict_arithmetic = true, .recompute_on_failure = false};
  cluster_.restart(kDecode);
  finish(prefill(request_of(100)));
  const Leg& refused = decode(request_of(100));
  finish(refused);
  ASSERT_TRUE(refused.error);
  EXPECT_THAT(refused.error->what(), testing::HasSubstr("has used KV of other arithmetic"));
  expect_idle();
}

TEST_F(TiersTest, ThresholdsAndCapsLimitWhatMoves) {
  prefill_options_.tiers->store_threshold = 2;
  start();
  Request request = request_of(100);
  request.tier_caps = {.load = 40, .store = 70};
  expect_cached(kWriter, request, 0);
  EXPECT_TRUE(disk_.entries.empty());
  expect_cached(kWriter, request, 96);
  EXPECT_EQ(disk_.entries.size(), 4);
  expect_cached(kReader, request, 32);
}

}  // namespace
}  // namespace estafet
