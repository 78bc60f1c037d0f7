#pragma once

#include <gtest/gtest.h>

#include <deque>

#include "base/log.h"
#include "engine/simulator/cluster.h"
#include "engine/simulator/solo_run.h"

namespace estafet {

inline constexpr int kPrefill = 0;
inline constexpr int kDecode = 1;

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

  // The prompt, its reply, and `more` tokens.
  static Request next_turn(Request request, const Leg& reply, int more) {
    for (const TokenScore& score : reply.choices[0]) request.prompt.push_back(score.chosen.token);
    for (const TokenId token : request_of(more, 7).prompt) request.prompt.push_back(token);
    return request;
  }

  LocalEngine& engine(int member) { return *cluster_.members[member].engine; }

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
      cluster_.now += std::chrono::milliseconds(20);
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
    EXPECT_TRUE(leg.choices == SoloRun(request, cluster_.layers).choices);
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

}  // namespace estafet
