#include <gmock/gmock.h>

#include <deque>

#include "base/log.h"
#include "engine/cluster.h"
#include "engine/solo_run.h"

// The moments that real processes cannot be stopped at: between two chunks, two layers or two parcels.
namespace estafet {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr int kPrefill = 0;
constexpr int kDecode = 1;

class HandoverTest : public testing::Test {
 protected:
  HandoverTest() { set_log_level(LogLevel::kOff); }

  void start() {
    cluster_.add(prefill_options_, 0, 128);
    cluster_.add(decode_options_);
  }

  static Request request_of(int tokens, int variant = 0) {
    Request request{.max_tokens = 5, .sampling = {.temperature = 0, .logprobs = 0}};
    for (int at = 0; at < tokens; ++at) request.prompt.push_back((at * at + variant) % HashingModel::kVocabulary);
    return request;
  }

  Instance& engine(int member) { return *cluster_.members[member].engine; }

  Leg& submit(int member, Request request) {
    legs_.emplace_back().submit(cluster_, member, std::move(request));
    return legs_.back();
  }

  Leg& prefill(Request request, const std::string& lease = "lease") {
    request.offer = {.lease = lease};
    return submit(kPrefill, std::move(request));
  }

  Leg& decode(Request request, const std::string& lease = "lease") {
    request.fetch = {.ticket = *engine(kPrefill).address(), .may_precede_offer = true};
    request.fetch->ticket.lease = lease;
    return submit(kDecode, std::move(request));
  }

  // Moves messages, but runs no step.
  void pump(int rounds = 30) {
    for (; rounds > 0; --rounds) {
      cluster_.now += 20ms;
      for (Cluster::Member& member : cluster_.members) cluster_.pump(member);
    }
  }

  void step(int member) { cluster_.run_step(cluster_.members[member]); }

  void finish(const Leg& leg, int most_rounds = 200) {
    for (; most_rounds > 0 && !leg.finished(); --most_rounds) cluster_.round();
    ASSERT_TRUE(leg.finished());
  }

  void expect_right(const Leg& leg, const Request& request, int cached_tokens) {
    finish(leg);
    EXPECT_TRUE(leg.choices == SoloRun(request, 0).choices);
    EXPECT_EQ(leg.cached_tokens, cached_tokens);
  }

  // Well within any lease.
  void expect_idle() {
    for (int round = 0; round < 40; ++round) cluster_.round();
    for (const int member : {kPrefill, kDecode}) {
      const EngineStatus status = engine(member).status();
      EXPECT_TRUE(status.drained);
      EXPECT_EQ(status.held_pages + status.held_host_pages, 0);
    }
  }

  EngineOptions prefill_options_{.geometry = {.pages = 8}, .max_batched_tokens = 32, .transfer = TransferOptions{}};
  EngineOptions decode_options_{.geometry = {.block_size = 32, .pages = 4}, .transfer = TransferOptions{}};
  std::deque<Leg> legs_;
  Cluster cluster_{1};
};

TEST_F(HandoverTest, PushSendsEachChunkAsItIsComputedAndTheLastLayerByLayer) {
  start();
  const Leg& leg = decode(request_of(64));
  const Leg& prefill_leg = prefill(request_of(64));
  step(kPrefill);
  pump();
  std::vector<int> sent{0, cluster_.network.parcels_sent()};
  cluster_.meanwhile = [&] {
    if (cluster_.members[kPrefill].pumping || cluster_.members[kDecode].pumping) return;
    pump();
    sent.push_back(cluster_.network.parcels_sent());
  };
  step(kPrefill);
  cluster_.meanwhile = [] {};
  EXPECT_EQ(prefill_leg.choices[0].size(), 1);
  ASSERT_EQ(sent.size(), 4);
  for (size_t at = 1; at < sent.size(); ++at) EXPECT_GT(sent[at], sent[at - 1]);
  expect_right(leg, request_of(64), 63);
  expect_idle();
}

TEST_F(HandoverTest, StagingFreesComputePagesBeforeTheRead) {
  prefill_options_.transfer->host_pages = 8;
  start();
  finish(prefill(request_of(100)));
  EXPECT_EQ(engine(kPrefill).status().held_pages, 0);
  EXPECT_EQ(engine(kPrefill).status().held_host_pages, 7);
  finish(submit(kPrefill, request_of(120, 1)));
  expect_right(decode(request_of(100)), request_of(100), 99);
  expect_idle();
}

TEST_F(HandoverTest, AnAbortBetweenChunksDropsStagedPages) {
  prefill_options_.transfer->host_pages = 8;
  start();
  const Leg& leg = prefill(request_of(100));
  step(kPrefill);
  EXPECT_GT(engine(kPrefill).status().held_host_pages, 0);
  engine(kPrefill).abort(leg.id);
  expect_idle();
}

class PreemptedHandoverTest : public HandoverTest, public testing::WithParamInterface<std::tuple<int, int>> {};

TEST_P(PreemptedHandoverTest, HandsOverOnlyCompleteKv) {
  const auto [host_pages, chunks_before] = GetParam();
  prefill_options_.transfer->host_pages = host_pages;
  start();
  Request urgent = request_of(16 - chunks_before, 1);
  urgent.max_tokens = 20;
  submit(kPrefill, urgent);
  step(kPrefill);
  const Leg& leg = decode(request_of(100));
  prefill(request_of(100));
  for (int chunk = 0; chunk <= chunks_before; ++chunk) {
    EXPECT_EQ(cluster_.tally[EngineCounter::kPreemptions], 0);
    step(kPrefill);
    pump();
  }
  EXPECT_EQ(cluster_.tally[EngineCounter::kPreemptions], 1);
  EXPECT_EQ(engine(kDecode).status().held_pages, 0);
  expect_right(leg, request_of(100), 99);
  expect_idle();
}

// Three chunks of 31 leave only the last step to run.
INSTANTIATE_TEST_SUITE_P(, PreemptedHandoverTest, testing::Combine(testing::Values(0, 8), testing::Values(1, 3)));

TEST_F(HandoverTest, ACancelledTransferCannotWriteIntoTheNextRequestsPages) {
  start();
  finish(prefill(request_of(100)));
  const Leg& cancelled = decode(request_of(100));
  const Leg* next = nullptr;
  cluster_.meanwhile = [&] {
    if (next != nullptr || !cluster_.members[kDecode].pumping) return;
    engine(kDecode).abort(cancelled.id);
    next = &submit(kDecode, request_of(100, 1));
    step(kDecode);
  };
  pump();
  ASSERT_NE(next, nullptr);
  expect_right(*next, request_of(100, 1), 0);
  expect_idle();
}

TEST_F(HandoverTest, ADroppedLinkIsMadeAgain) {
  start();
  finish(prefill(request_of(100)));
  const Leg& leg = decode(request_of(100));
  while (cluster_.network.parcels_sent() == 0) pump(1);
  cluster_.network.break_link();
  expect_right(leg, request_of(100), 99);
  EXPECT_EQ(cluster_.tally[EngineCounter::kFailedTransfers], 0);
  expect_idle();
}

TEST_F(HandoverTest, AHolderThatFallsSilentMidTransferIsGivenUp) {
  start();
  finish(prefill(request_of(100)));
  const Leg& leg = decode(request_of(100));
  while (cluster_.network.parcels_sent() == 0) pump(1);
  cluster_.members[kPrefill].paused_until = cluster_.now + 11s;
  pump(550);
  expect_right(leg, request_of(100), 0);
  EXPECT_EQ(cluster_.tally[EngineCounter::kFailedTransfers], 1);
  expect_idle();
}

TEST_F(HandoverTest, HeartbeatsKeepALeaseWhileTheReaderQueues) {
  prefill_options_.transfer->lease_duration = 1s;
  start();
  submit(kDecode, request_of(100, 1));
  step(kDecode);
  finish(prefill(request_of(100)), 4);
  const Leg& leg = decode(request_of(100));
  cluster_.members[kDecode].stepping = true;
  pump(250);
  cluster_.members[kDecode].stepping = false;
  expect_right(leg, request_of(100), 99);
  EXPECT_EQ(cluster_.tally[EngineCounter::kExpiredLeases], 0);
}

TEST_F(HandoverTest, AReleaseThatComesFirstSparesThePrefill) {
  start();
  engine(kDecode).abort(decode(request_of(100)).id);
  pump();
  EXPECT_TRUE(prefill(request_of(100)).finished());
  expect_idle();
}

TEST_F(HandoverTest, StrictArithmeticRefusesWhatIsOtherwiseCounted) {
  prefill_options_.transfer->arithmetic = "avx2";
  start();
  finish(prefill(request_of(50)));
  expect_right(decode(request_of(50)), request_of(50), 49);
  EXPECT_EQ(cluster_.tally[EngineCounter::kForeignArithmeticTransfers], 1);

  cluster_.members[kDecode].options.transfer = {.strict_arithmetic = true, .recompute_on_failure = false};
  cluster_.restart(kDecode);
  finish(prefill(request_of(50)));
  const Leg& refused = decode(request_of(50));
  finish(refused);
  ASSERT_TRUE(refused.error);
  EXPECT_THAT(refused.error->what(), HasSubstr("avx2"));
  expect_idle();
}

TEST_F(HandoverTest, AKeptConversationGivesWayToNewRequests) {
  start();
  Request request = request_of(100);
  request.offer = {.lease = "turn", .handover = Handover::kConversation};
  finish(submit(kDecode, request));
  EXPECT_EQ(engine(kDecode).status().leases, 1);
  EXPECT_TRUE(engine(kDecode).status().drained);
  expect_right(submit(kDecode, request_of(100, 1)), request_of(100, 1), 0);
  expect_idle();
}

TEST_F(HandoverTest, AFullQueueRefusesRequests) {
  decode_options_.max_waiting = 2;
  start();
  submit(kDecode, request_of(10));
  submit(kDecode, request_of(10));
  EXPECT_THAT([&] { submit(kDecode, request_of(10)); },
              testing::Throws<Error>(testing::Property(&Error::kind, ErrorKind::kOverloaded)));
  expect_idle();
}

}  // namespace
}  // namespace estafet
