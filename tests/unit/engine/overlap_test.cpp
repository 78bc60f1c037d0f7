#include <gmock/gmock.h>

#include <future>
#include <latch>

#include "base/log.h"
#include "engine/simulator/cluster.h"
#include "engine/simulator/solo_run.h"

namespace estafet {
namespace {

Request overlap_request(int prompt_length, int max_tokens) {
  Request request{.max_tokens = max_tokens, .sampling = {.repetition_penalty = 1.3F, .seed = 5, .logprobs = 0}};
  for (int index = 0; index < prompt_length; ++index) request.prompt.push_back(index * index % 23);
  return request;
}

class Overlap : public testing::TestWithParam<HashingLayer::Kind> {
 protected:
  void serve(const Request& request) {
    for (leg.submit(cluster, 0, request); !leg.finished();) cluster.round();
    cluster.round();
    EXPECT_TRUE(leg.choices == SoloRun(request, cluster.layers).choices);
    EXPECT_EQ(member.engine->status().held_pages, 0);
  }

  Cluster cluster{1, {{GetParam(), 20}, {GetParam(), 20}}};
  Cluster::Member& member = cluster.add({.geometry = {.pages = 200}, .overlap = true});
  Leg leg;
};

TEST_P(Overlap, EveryTokenButTheLastRunsBeforeTheHostHasSeenIt) {
  serve(overlap_request(30, 50));
  EXPECT_EQ(member.model->placeholders(), 49);
}

TEST_P(Overlap, TheRowAfterAStopTokenIsThrownAway) {
  Request request = overlap_request(30, 50);
  request.stop_tokens = {SoloRun(request, cluster.layers).choices[0][10].chosen.token};
  serve(request);
  EXPECT_EQ(member.model->placeholders(), count_of(leg.choices[0]));
}

TEST_P(Overlap, ADecodeStepCarriesNoHistory) {
  leg.submit(cluster, 0, overlap_request(1000, 50));
  while (leg.choices[0].size() < 5) cluster.round();
  while (member.engine->driver().rounds_in_flight() > 1) member.engine->driver().advance();
  const StepEntry entry = member.engine->take_step().value().entries.at(0);
  EXPECT_EQ(entry.plan.new_tokens.size(), 1);
  EXPECT_FALSE(entry.setup);
  for (const TableChange& change : entry.plan.table_changes) EXPECT_EQ(change.pages.size(), 1);
}

INSTANTIATE_TEST_SUITE_P(EachRetention, Overlap,
                         testing::Values(HashingLayer::Kind::kFull, HashingLayer::Kind::kWindow,
                                         HashingLayer::Kind::kState, HashingLayer::Kind::kCompressed));

// A real engine with its threads, with and without overlap.
class ThreadedSteps : public testing::TestWithParam<bool> {
 protected:
  struct Answer {
    std::vector<TokenScore> scores;
    std::optional<Error> error;
  };

  std::future<Answer> submit(Request request) {
    const auto promise = std::make_shared<std::promise<Answer>>();
    engine->submit(std::move(request), [promise, answer = Answer()](const Output& output) mutable {
      if (output.sample) answer.scores.push_back(*output.sample->score);
      answer.error = output.error;
      if (output.finish != FinishReason::kNone) promise->set_value(std::move(answer));
    });
    return promise->get_future();
  }

  std::atomic<bool> faulty = false;
  HashingModel model{dense_layers(), 0, [this] {
                       if (faulty) fail(ErrorKind::kUnavailable, "the device has fallen off the bus");
                     }};
  EngineObserver observer;
  std::unique_ptr<Engine> engine = start_engine(model, {.geometry = {.pages = 200}, .overlap = GetParam()}, observer);
};

TEST_P(ThreadedSteps, AMaskThatHangsDelaysOnlyItsOwnRequest) {
  struct Hanging final : Constraint {
    TokenMask next_tokens(std::span<const TokenId> output) override {
      if (output.size() == 3) {
        reached.count_down();
        released.wait();
      }
      return HashingConstraint().next_tokens(output);
    }

    std::latch reached{1};
    std::latch released{1};
  };
  const Request plain = overlap_request(30, 50);
  Request constrained = plain;
  constrained.constraints = {std::make_shared<HashingConstraint>()};
  const std::vector<TokenScore> expected = SoloRun(constrained, dense_layers()).choices[0];

  const auto hanging = std::make_shared<Hanging>();
  Request held = plain;
  held.constraints = {hanging};
  std::future<Answer> late = submit(held);
  hanging->reached.wait();
  EXPECT_EQ(submit(plain).get().scores, SoloRun(plain, dense_layers()).choices[0]);
  EXPECT_EQ(submit(constrained).get().scores, expected);
  hanging->released.count_down();
  EXPECT_EQ(late.get().scores, expected);
}

TEST_P(ThreadedSteps, ADeviceFaultFailsTheInstance) {
  set_log_level(LogLevel::kOff);
  if (GetParam()) model.device().make_lazy();
  faulty = true;
  EXPECT_THAT(submit(overlap_request(30, 50)).get().error.value().what(), testing::HasSubstr("fallen off the bus"));
  EXPECT_THAT(engine->status().failure, testing::HasSubstr("fallen off the bus"));
  EXPECT_THROW(submit(overlap_request(30, 50)), Error);
}

INSTANTIATE_TEST_SUITE_P(Overlap, ThreadedSteps, testing::Bool());

}  // namespace
}  // namespace estafet
