#include <gtest/gtest.h>

#include "engine/handover_fixture.h"

// What windows and states save, which the simulator cannot tell: it checks only that answers are right.
namespace estafet {
namespace {

class HybridTest : public HandoverTest {
 protected:
  using enum HashingLayer::Kind;

  HybridTest() {
    cluster_.layers = {{kState}, {kWindow, 20}, {kFull}, {kCompressed}};
    prefill_options_.geometry.pages = decode_options_.geometry.pages = 200;
  }

  static Request followed_by(Request request, const std::vector<TokenId>& tokens) {
    request.prompt.insert(request.prompt.end(), tokens.begin(), tokens.end());
    return request;
  }

  void expect_cached(const Request& request, int tokens) { expect_right(submit(kPrefill, request), request, tokens); }
};

TEST_F(HybridTest, AWindowHoldsTheSameFewPagesOnBothSidesOfALongPrompt) {
  cluster_.layers = {{kWindow, 20}};
  prefill_options_.geometry.pages = 6;
  decode_options_.geometry.pages = 4;
  decode_options_.max_batched_tokens = 32;
  start();
  const Leg& leg = decode(request_of(1500));
  prefill(request_of(1500));
  expect_right(leg, request_of(1500), 1499);
  expect_idle();
}

TEST_F(HybridTest, APromptLeavesASnapshotNearItsEndWhateverTheBlockSize) {
  prefill_options_.geometry = {.block_size = 1024, .pages = 8};
  start();
  expect_cached(request_of(700), 0);
  expect_cached(request_of(700), 512);
}

TEST_F(HybridTest, TheMatchUnitGivesHitsInsideABlock) {
  prefill_options_.geometry.block_size = 128;
  prefill_options_.prefix_match_unit = 8;
  start();
  expect_cached(request_of(110), 0);
  expect_cached(followed_by(request_of(105), {1, 1, 1, 1, 1, 1, 1, 1}), 104);
}

TEST_F(HybridTest, WherePromptsPartWaysBecomesAPlaceToResume) {
  start();
  for (const int variant : {1, 2, 3}) {
    expect_cached(followed_by(request_of(70), request_of(1200, variant).prompt), variant == 3 ? 64 : 0);
  }
}

TEST_F(HybridTest, TheNextTurnResumesAtTheEndOfTheReply) {
  start();
  Request request = request_of(30);
  request.max_tokens = 60;
  const Leg& reply = submit(kPrefill, request);
  finish(reply);
  expect_cached(next_turn(request, reply, 30), 80);
}

TEST_F(HybridTest, EveryChoiceResumesFromWhatWasHandedOver) {
  decode_options_.prefix_caching = false;
  start();
  Request request = request_of(100);
  request.choices = 3;
  finish(prefill(request));
  const Leg& leg = decode(request);
  for (int round = 0; round < 100 && leg.choices[0].empty(); ++round) cluster_.round();
  step(kDecode);
  EXPECT_EQ(cluster_.members[kDecode].model->latest_chunks(), (std::vector{1, 1, 1}));
  expect_right(leg, request, 99);
}

TEST_F(HybridTest, DecodeFetchesStateButNotTheRowsThatItHas) {
  start();
  for (const int tokens : {100, 200}) {
    finish(prefill(request_of(tokens)));
    expect_right(decode(request_of(tokens)), request_of(tokens), tokens - 1);
  }
  EXPECT_EQ(cluster_.tally[EngineCounter::kPromptTokensTransferred], 99 + 199 - 96);
}

TEST_F(HybridTest, AConversationComesBackWholeOrNotAtAll) {
  prefill_options_.prefix_caching = decode_options_.prefix_caching = false;
  prefill_options_.transfer->conversation_threshold = 1;
  start();
  for (const bool edited : {false, true}) {
    Request request = request_of(50);
    request.max_tokens = 40;
    request.offer = {.lease = "turn", .handover = Handover::kConversation};
    const Leg& reply = submit(kDecode, request);
    finish(reply);
    request = next_turn(request, reply, 30);
    if (edited) request.prompt[70] = (request.prompt[70] + 1) % HashingModel::kVocabulary;
    request.offer.reset();
    request.fetch = {.ticket = *reply.ticket, .handover = Handover::kConversation};
    expect_cached(request, edited ? 0 : 80);
  }
  expect_idle();
}

}  // namespace
}  // namespace estafet
