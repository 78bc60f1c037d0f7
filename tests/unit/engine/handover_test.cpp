#include <gmock/gmock.h>

#include "engine/handover_fixture.h"
#include "transfer/pairing.h"

// The moments that real processes cannot be stopped at: between two chunks, two layers or two parcels.
namespace estafet {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

TEST_F(HandoverTest, PushSendsEachChunkAsItIsComputedAndTheLastLayerByLayer) {
  start();
  const Leg& leg = decode(request_of(64));
  const Leg& prefill_leg = prefill(request_of(64));
  step(kPrefill);
  pump();
  // It gains a count before the first layer, and after each.
  std::vector<int> sent{0};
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

// A holder whose engine keeps the rules, and whose one worker answers a read with nonsense.
struct BabblingHolder final : TransportListener {
  void on_link_up(LinkId link) override { transport->send(link, wire::encode(hello)); }
  void on_link_down(LinkId /*link*/, const std::string& /*reason*/) override {}
  void on_message(LinkId link, std::string_view header, std::span<const std::byte> /*payload*/) override {
    const wire::Message message = wire::decode(header);
    if (const auto* open = std::get_if<wire::Open>(&message)) {
      transport->send(link, wire::encode(wire::Ready{open->fetch, open->tokens, 1}));
    } else {
      transport->send(link, std::holds_alternative<wire::Read>(message) ? "nonsense" : wire::encode(wire::Heartbeat{}));
    }
  }

  std::unique_ptr<Transport> transport;
  wire::Hello hello;
};

TEST_F(HandoverTest, AWorkerThatTalksNonsenseFailsTheTransfer) {
  start();
  BabblingHolder holder;
  holder.transport = cluster_.network.attach(9, 128);
  holder.hello = make_hello(*cluster_.members[kDecode].options.transfer, engine(kDecode).cells().layout());
  WorkerCard& worker = holder.hello.workers.emplace_back(WorkerCard{holder.transport->endpoint()});
  for (const Part& part : holder.hello.parts) worker.heads.push_back({0, part.heads});
  Request request = request_of(100);
  request.fetch = {.ticket = {.holder = worker.courier}};
  const Leg& leg = submit(kDecode, request);
  for (int round = 0; round < 100; ++round) {
    cluster_.round();
    holder.transport->poll(holder, {});
  }
  EXPECT_EQ(cluster_.tally[EngineCounter::kFailedTransfers], 1);
  expect_right(leg, request, 0);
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
