#include <gmock/gmock.h>

#include <atomic>
#include <deque>
#include <future>
#include <set>
#include <thread>

#include "base/hash.h"
#include "engine/local_engine.h"
#include "engine/simulator/solo_run.h"
#include "net/ucx_transport.h"
#include "replicas/balancer.h"

namespace estafet {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

template <typename Condition>
bool eventually(const Condition& condition) {
  for (const Time deadline = Clock::now() + 60s; Clock::now() < deadline; std::this_thread::sleep_for(1ms)) {
    if (condition()) return true;
  }
  return false;
}

TransferOptions transfer_options(const std::string& engine_id) {
  return {.engine_id = engine_id, .recompute_on_failure = false, .lease_duration = 1h, .registration_timeout = 1h};
}

struct Group {
  explicit Group(int size, std::optional<bool> push = {}) {
    std::vector<std::unique_ptr<Engine>> engines;
    for (int rank = 0; rank < size; ++rank) {
      EngineOptions options{.geometry = {.block_size = 16, .pages = 64}};
      if (push) options.transfer = transfer_options("rank" + std::to_string(rank));
      HashingModel& model = models.emplace_back(dense_layers(), 0, [this] { paused.wait(true); });
      engines.push_back(start_engine(model, options, observer, push ? make_ucx_transport({}) : nullptr));
      ranks.push_back(static_cast<LocalEngine*>(engines.back().get()));
    }
    engine = push ? balance(std::move(engines), {.transfer = transfer_options("head"), .push = *push},
                            make_ucx_transport({}))
                  : balance(std::move(engines), {});
  }
  ~Group() { resume(); }

  void resume() {
    paused = false;
    paused.notify_all();
  }

  std::future<std::vector<Output>> start(const Request& request) {
    const auto done = std::make_shared<std::promise<std::vector<Output>>>();
    auto future = done->get_future();
    last_id = engine->submit(request, [done, open = request.choices, all = std::vector<Output>()](Output out) mutable {
      const FinishReason finish = all.emplace_back(std::move(out)).finish;
      if (finish == FinishReason::kError || (finish != FinishReason::kNone && --open == 0)) done->set_value(all);
    });
    return future;
  }

  Output last_output(const Request& request) { return start(request).get().back(); }
  bool empties() const {
    return eventually([&] { return engine->status().drained && engine->status().held_pages == 0; });
  }

  std::atomic<bool> paused = false;
  EngineObserver observer;
  std::deque<HashingModel> models;
  std::vector<LocalEngine*> ranks;
  std::unique_ptr<Engine> engine;
  RequestId last_id = 0;
};

Request numbered_request(int number) {
  Request request{.max_tokens = 4, .sampling = {.seed = 7, .logprobs = 2}};
  for (int position = 0; position < 40; ++position) {
    request.prompt.push_back(static_cast<TokenId>(mix64(number * 100 + position) % 24));
  }
  return request;
}

void expect_solo_answer(const Request& request, const std::vector<Output>& outputs) {
  const SoloRun solo(request, dense_layers());
  std::vector<std::vector<TokenScore>> choices(request.choices);
  for (const Output& output : outputs) {
    if (output.sample) choices[output.choice].push_back(output.sample->score.value());
  }
  EXPECT_EQ(choices, solo.choices);
  EXPECT_EQ(outputs.front().prompt_scores, solo.prompt_scores);
}

TEST(Balancer, APinnedRankGivesOneEnginesAnswer) {
  Group group(3);
  Request request = numbered_request(1);
  request.choices = 2;
  request.prompt_logprobs = 1;
  request.sampling.logit_bias = {{3, 2.5F}};
  request.rank = 2;
  const std::vector<Output> outputs = group.start(request).get();
  expect_solo_answer(request, outputs);
  EXPECT_EQ(outputs.back().rank, 2);
  EXPECT_TRUE(group.empties());
  EXPECT_EQ(group.engine->status().total_pages, 3 * 64);
}

TEST(Balancer, ACachedPrefixDrawsRequestsUntilItsRankIsBusier) {
  Group group(3);
  for (const int number : {0, 1, 2, 1, 1, 0}) EXPECT_EQ(group.last_output(numbered_request(number)).rank, number);
  ASSERT_TRUE(group.empties());
  group.paused = true;
  for (int index = 0; index < 9; ++index) group.start(numbered_request(1));
  for (const EngineStatus& status : group.engine->rank_statuses()) EXPECT_EQ(status.running + status.waiting, 3);
}

TEST(Balancer, TheSameTokensWithAnotherSaltOrPictureAreNoHit) {
  Group group(3);
  std::vector<Request> requests(3, numbered_request(1));
  requests[1].cache_salt = "salt";
  requests[2].images = {
      {.tokens = {2, 6}, .columns = 4, .digest = "cat", .picture = std::make_shared<Picture>(Picture::blank({4, 1}))}};
  for (const int rank : {0, 1, 2, 2, 1, 0}) EXPECT_EQ(group.last_output(requests[rank]).rank, rank);
}

TEST(Balancer, AStopAndAnAbortReachTheirOwnRanks) {
  Group group(2);
  group.paused = true;
  auto stopped = group.start(numbered_request(1));
  const RequestId first = group.last_id;
  group.start(numbered_request(2));
  group.engine->abort(group.last_id);
  EXPECT_FALSE(group.ranks[0]->status().drained);
  EXPECT_TRUE(group.ranks[1]->status().drained);
  group.engine->stop_choice(first, 0);
  EXPECT_EQ(stopped.get().back().finish, FinishReason::kStop);
}

TEST(Balancer, AFailedRankShowsInTheStatusAndIsAvoided) {
  Group group(2);
  group.ranks[0]->fail_all("a worker died");
  EXPECT_EQ(group.engine->status().failure, "a worker died");
  EXPECT_EQ(group.last_output(numbered_request(1)).rank, 1);
}

struct Legs {
  Legs(const Group& holder, int number) : prefill(numbered_request(number)), decode(prefill) {
    Ticket ticket = holder.engine->address().value();
    ticket.lease = "lease" + std::to_string(number);
    prefill.offer = OfferRequest{.lease = ticket.lease};
    decode.fetch = FetchRequest{.ticket = ticket, .may_precede_offer = true};
  }
  Request prefill;
  Request decode;
};

TEST(Balancer, TheHeadRefersEachReaderToItsRankInEitherOrder) {
  Group prefill(3, /*push=*/true);
  Group decode(2, /*push=*/true);
  std::set<int> ranks;
  for (int number = 0; number < 6; ++number) {
    const Legs legs(prefill, number);
    std::future<std::vector<Output>> reply;
    if (number % 2 == 0) reply = decode.start(legs.decode);
    const Output offered = prefill.last_output(legs.prefill);
    if (number % 2 == 1) reply = decode.start(legs.decode);
    const std::vector<Output> outputs = reply.get();
    expect_solo_answer(legs.decode, outputs);
    EXPECT_EQ(outputs.back().cached_tokens, 39);
    EXPECT_EQ(offered.ticket.value().holder, prefill.engine->address().value().holder);
    ranks.insert(offered.rank);
  }
  EXPECT_EQ(ranks.size(), 3);
  EXPECT_TRUE(prefill.empties());
}

TEST(Balancer, ALegThatIsDeclinedFreesTheOtherThroughTheHead) {
  Group group(2, /*push=*/false);
  const Legs late(group, 1);
  EXPECT_EQ(group.last_output(late.prefill).ticket.value().engine_id, "rank0");
  group.engine->decline(late.decode.fetch.value());
  const Legs early(group, 2);
  group.engine->decline(early.decode.fetch.value());
  group.last_output(early.prefill);
  EXPECT_TRUE(group.empties());

  const Legs refused(group, 3);
  auto reply = group.start(refused.decode);
  group.engine->decline(refused.prefill.offer.value());
  EXPECT_THAT(reply.get().back().error.value().what(), HasSubstr("rejected or aborted"));
  Legs unknown(group, 4);
  unknown.decode.fetch.value().may_precede_offer = false;
  EXPECT_THAT(group.last_output(unknown.decode).error.value().what(), HasSubstr("no rank has had"));
}

TEST(Balancer, AReaderIsAnsweredWhenAnotherReleasesTheLeaseThatItWaitsFor) {
  Group group(2, /*push=*/true);
  Legs unknown(group, 1);
  Legs twice(group, 2);
  // On one link, which the first request brings up, the head hears of everything in order.
  unknown.decode.rank = twice.decode.rank = 0;
  unknown.decode.fetch.value().may_precede_offer = false;
  group.last_output(unknown.decode);
  auto reply = group.start(twice.decode);
  group.start(twice.decode);
  group.engine->abort(group.last_id);
  ASSERT_EQ(reply.wait_for(60s), std::future_status::ready);
  EXPECT_THAT(reply.get().back().error.value().what(), HasSubstr("was released"));
}

}  // namespace
}  // namespace estafet
