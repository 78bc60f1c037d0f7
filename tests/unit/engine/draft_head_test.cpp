#include <gtest/gtest.h>

#include "engine/handover_fixture.h"

// A head's rows after each kind of hit. The hashing model compares them with a cold start's whenever it guesses.
namespace estafet {
namespace {

constexpr SpeculationOptions kHead{.draft_length = 3, .rows_ahead = 4};
constexpr SpeculationOptions kOtherHead{.draft_length = 4, .rows_ahead = 5};

class DraftHeadTest : public HandoverTest {
 protected:
  using enum HashingLayer::Kind;

  DraftHeadTest() {
    cluster_.layers = {{kState}, {kWindow, 20}, {kFull}};
    prefill_options_.geometry.pages = decode_options_.geometry.pages = 50;
    prefill_options_.speculation = decode_options_.speculation = kHead;
    request_.max_tokens = 12;
  }

  void add_tiers() { prefill_options_.tiers = decode_options_.tiers = TierOptions{.disks = {cluster_.disk}}; }

  void expect_rows(bool all_exact) {
    const HashingModel::HeadRows found = std::exchange(cluster_.tally.head_rows, {});
    EXPECT_GT(found.exact, 0);
    EXPECT_EQ(found.blank == 0, all_exact);
  }

  Request request_ = request_of(70);
};

TEST_F(DraftHeadTest, APrefixHitIsAsLongAsWithoutAHead) {
  decode_options_.prefix_match_unit = 2;
  start();
  const Leg& first = submit(kDecode, request_);
  expect_right(first, request_, 0);
  expect_right(submit(kDecode, request_), request_, 68);
  const Request second = next_turn(request_, first, 5);
  expect_right(submit(kDecode, second), second, 80);
  expect_rows(/*all_exact=*/true);
  EXPECT_GT(cluster_.tally[EngineCounter::kAcceptedDraftTokens], 0);
  expect_idle();
}

TEST_F(DraftHeadTest, APreemptedSequenceGuessesAsBefore) {
  cluster_.layers = dense_layers();
  prefill_options_.geometry.pages = 8;
  start();
  Request request = request_of(30);
  request.max_tokens = 60;
  Request other = request_of(30, 1);
  other.max_tokens = 60;
  const Leg& first = submit(kPrefill, request);
  expect_right(submit(kPrefill, other), other, 0);
  expect_right(first, request, 0);
  EXPECT_GT(cluster_.tally[EngineCounter::kPreemptions], 0);
  expect_rows(/*all_exact=*/true);
}

TEST_F(DraftHeadTest, ItsRowsComeFromAPeerWithTheSameHead) {
  start();
  prefill(request_);
  expect_right(decode(request_), request_, 69);
  expect_rows(/*all_exact=*/true);
  expect_idle();
}

TEST_F(DraftHeadTest, ItsRowsComeFromATier) {
  add_tiers();
  start();
  expect_right(submit(kPrefill, request_), request_, 0);
  expect_right(submit(kDecode, request_), request_, 64);
  expect_rows(/*all_exact=*/true);
}

class UnequalHeads : public DraftHeadTest, public testing::WithParamInterface<std::optional<SpeculationOptions>> {
 protected:
  UnequalHeads() { prefill_options_.speculation = GetParam(); }
};

TEST_P(UnequalHeads, KvStillComesFromThePeer) {
  start();
  prefill(request_);
  expect_right(decode(request_), request_, 69);
  expect_rows(/*all_exact=*/false);
  expect_idle();
}

TEST_P(UnequalHeads, KvStillGoesToThePeer) {
  std::swap(prefill_options_.speculation, decode_options_.speculation);
  start();
  prefill(request_);
  expect_right(decode(request_), request_, 69);
}

TEST_P(UnequalHeads, AStoredCacheServesBothWays) {
  add_tiers();
  start();
  expect_right(submit(kPrefill, request_), request_, 0);
  expect_right(submit(kDecode, request_), request_, 64);
  expect_rows(/*all_exact=*/false);
  EXPECT_EQ(engine(kDecode).status().tiers->failed_reads, 0);
  const Request other = request_of(70, 1);
  expect_right(submit(kDecode, other), other, 0);
  expect_right(submit(kPrefill, other), other, 64);
}

INSTANTIATE_TEST_SUITE_P(NoneOrAnother, UnequalHeads, testing::Values(std::nullopt, kOtherHead));

}  // namespace
}  // namespace estafet
