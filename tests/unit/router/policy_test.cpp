#include <gmock/gmock.h>

#include <algorithm>
#include <deque>
#include <vector>

#include "router/roles/dispatcher.h"

namespace estafet::router {
namespace {

class PolicyTest : public testing::Test {
 protected:
  InstanceState& add(const StepCosts& costs, double streams = 0) {
    return instances.emplace_back(
        InstanceState{.costs = costs, .capacity = {.transfers = true}, .load = {streams, streams, streams * 200}});
  }

  Situation situation() const { return {targets, 32, traffic, instances}; }
  Placement place(int tokens) const { return place_request(situation(), {.tokens = tokens}); }
  std::vector<Role> roles() {
    traffic.tokens_per_second = tokens_per_second(situation());
    return assign_roles(situation());
  }
  int64_t prefills() { return std::ranges::count(roles(), Role::kPrefill); }

  Targets targets{30, 0.1};
  Traffic traffic{.reply_tokens = 100, .transfer_seconds_per_token = 60e-6};
  std::vector<InstanceState> instances;
};

TEST_F(PolicyTest, AnIdleFleetDoesNotSplit) {
  add(kTypicalCpuCosts);
  add(kTypicalCpuCosts);
  EXPECT_FALSE(place(2000).prefill);
}

TEST_F(PolicyTest, ALongPromptKeepsAwayFromStreamsUnlessItIsCachedThere) {
  add(kTypicalCpuCosts, 4);
  add(kTypicalCpuCosts).present_role = Role::kPrefill;
  traffic.prompts_per_second = PromptWork::between(0, 2000) * 0.1;
  EXPECT_THAT(place(2000), testing::FieldsAre(0, 1));
  instances[0].cached_tokens = 1984;
  EXPECT_THAT(place(2000), testing::FieldsAre(0, std::nullopt));
}

TEST_F(PolicyTest, NothingIsSplitOverASlowLinkOrWithoutOne) {
  add(kTypicalCpuCosts, 4);
  add(kTypicalCpuCosts).present_role = Role::kPrefill;
  traffic = {PromptWork::between(0, 2000) * 0.1, 100, /*transfer_seconds_per_token=*/0.1};
  EXPECT_FALSE(place(2000).prefill);
  traffic.transfer_seconds_per_token = 0;
  instances[1].capacity.transfers = false;
  EXPECT_FALSE(place(2000).prefill);
}

TEST_F(PolicyTest, AGpuIsTheFirstToPrefillAndGetsPromptsThatACpuCouldNotFinishInTime) {
  for (int index = 0; index < 40; ++index) add(kTypicalCpuCosts, 6);
  const StepCosts& cpu = kTypicalCpuCosts;
  add({cpu.step / 4, cpu.stream / 4, cpu.context_token / 4, cpu.prompt_token / 16, cpu.attended_token / 16}, 8)
      .capacity.on_gpu = true;
  traffic.prompts_per_second = PromptWork::between(0, 2000) * 3;
  EXPECT_EQ(roles().back(), Role::kPrefill);
  EXPECT_LT(prefills(), 10);
  instances.back().load = {.queued = PromptWork::between(0, 8000)};
  const Placement placement = place(10000);
  EXPECT_EQ(placement.prefill.value_or(placement.server), 40);
}

TEST_F(PolicyTest, RolesFollowTheLoadAndOneInstanceAlwaysDecodes) {
  for (int index = 0; index < 10; ++index) add(kTypicalCpuCosts, 5);
  EXPECT_EQ(prefills(), 0);
  traffic.prompts_per_second = PromptWork::between(0, 2000);
  EXPECT_THAT(prefills(), testing::AllOf(testing::Ge(3), testing::Le(6)));
  for (InstanceState& instance : instances) instance.load = {};
  EXPECT_EQ(prefills(), 9);
}

TEST_F(PolicyTest, ALateRequestLeavesTheShortQueueToOthersWithinTenTargets) {
  const auto queue_of = [&](double targets_to_wait) {
    return PromptWork{.tokens = targets_to_wait * targets.first_token / kTypicalCpuCosts.prompt_token};
  };
  add(kTypicalCpuCosts).load.queued = queue_of(1.5);
  add(kTypicalCpuCosts).load.queued = queue_of(8);
  add(kTypicalCpuCosts).load.queued = queue_of(12);
  for (InstanceState& instance : instances) instance.capacity.transfers = false;
  EXPECT_EQ(place(100).server, 1);
  instances[1].load.queued = queue_of(11);
  EXPECT_EQ(place(100).server, 0);
}

TEST_F(PolicyTest, FixedRolesHoldBesideFreeOnes) {
  add(kTypicalCpuCosts).role = Role::kPrefill;
  add(kTypicalCpuCosts).role = Role::kDecode;
  add(kTypicalCpuCosts, 10);
  EXPECT_THAT(place(2000), testing::FieldsAre(1, 0));
  EXPECT_THAT(place(8), testing::FieldsAre(1, std::nullopt));
}

TEST(Dispatcher, SpreadsABurstOverInstancesThatHaveNoCostsYetAndForgetsWhatHasEnded) {
  double now = 0;
  Dispatcher dispatcher({}, [&] { return now; });
  std::deque<Ledger> ledgers(4, Ledger(Role::kAny));
  std::vector<Candidate> candidates;
  candidates.reserve(ledgers.size());
  for (Ledger& ledger : ledgers) candidates.push_back({&ledger});
  for (int round = 0; round < 2; ++round) {
    std::deque<Booking> bookings;
    std::vector<int> counts(4);
    for (int index = 0; index < 8; ++index) {
      const int server = dispatcher.place_request(candidates, {.tokens = 100}, true).server;
      bookings.emplace_back(dispatcher, candidates[server], Booking::Kind::kWhole, RequestSize{.tokens = 100}, false);
      ++counts[server];
    }
    EXPECT_THAT(counts, testing::Each(2));
    now += 5;
  }
}

}  // namespace
}  // namespace estafet::router
