#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "cli/commands/up_plan.h"

namespace estafet {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST(GpuDealing, NamesAreTheVisibleOnesOrNumbers) {
  EXPECT_THAT(name_gpus(std::nullopt, 2), ElementsAre("0", "1"));
  EXPECT_THAT(name_gpus("3, GPU-8f2a,-1,5", 2), ElementsAre("3", "GPU-8f2a"));
}

TEST(GpuDealing, EachInstanceGetsItsOwnWhileTheyLast) {
  EXPECT_THAT(deal_gpus({"a", "b", "c", "d", "e"}, {2, 1}), ElementsAre(ElementsAre("a", "b"), ElementsAre("c")));
}

TEST(GpuDealing, InstancesShareWhenThereAreTooFew) {
  EXPECT_THAT(deal_gpus({"a", "b", "c"}, {2, 2}), ElementsAre(ElementsAre("a", "b"), ElementsAre("c", "a")));
  EXPECT_THAT(deal_gpus({"a"}, {4, 4}), ElementsAre(ElementsAre("a"), ElementsAre("a")));
}

std::vector<PlannedInstance> plan_for(const std::vector<std::string>& arguments, const Machine& machine) {
  const Flags flags = parse_flags({.flags = up_flags(), .positional = "model"}, arguments).value();
  return plan_instances(read_up_models(flags), machine);
}

TEST(UpPlan, GivesEachInstanceItsOwnCoresAndShareOfMemory) {
  const auto plans = plan_for({"m", "--decode=3"}, {.cpus = {0, 5, 1, 6, 2, 7, 3, 8, 4, 9}, .threads = 5});
  ASSERT_EQ(plans.size(), 4U);
  EXPECT_THAT(plans[0].command.cpus, ElementsAre(0, 5, 1, 6));
  EXPECT_THAT(plans[0].command.args, Contains("--threads=2"));
  EXPECT_EQ(plans[3].name, "decode-2");
  EXPECT_THAT(plans[3].command.cpus, ElementsAre(4, 9));
  EXPECT_THAT(plans[3].command.args, testing::IsSupersetOf({"--threads=1", "--gpu-memory-utilization=0.2"}));
}

TEST(UpPlan, InstancesOnTheSameNodesDivideTheCostOfTheWeights) {
  const Machine machine{.cpus = {0, 1, 2, 3}, .threads = 4, .numa_nodes = {{0, 0}, {1, 0}, {2, 1}, {3, 1}}};
  const auto sharers = [&](const char* decodes) {
    std::string counts;
    for (const PlannedInstance& plan : plan_for({"m", decodes}, machine)) {
      counts += plan.command.environment.at("ESTAFET_WEIGHT_SHARERS");
    }
    return counts;
  };
  EXPECT_EQ(sharers("--decode=1"), "11");
  EXPECT_EQ(sharers("--decode=2"), "122");
  EXPECT_EQ(sharers("--decode=4"), "55555");
}

TEST(UpPlan, PinsNothingWhenTheCoresDoNotGoRound) {
  const Machine machine{.cpus = {0, 1}, .threads = 2};
  for (const PlannedInstance& plan : plan_for({"m", "--prefill=2"}, machine)) {
    EXPECT_THAT(plan.command.cpus, IsEmpty());
    EXPECT_THAT(plan.command.args, Contains("--threads=1"));
  }
  for (const PlannedInstance& plan : plan_for({"m", "--threads=2"}, machine)) {
    EXPECT_THAT(plan.command.cpus, IsEmpty());
    EXPECT_THAT(plan.command.args, Contains("--threads=2"));
  }
}

TEST(UpPlan, InstancesOnGpusDivideThoseAndLeaveTheHostToTheOthers) {
  const auto plans =
      plan_for({"m", "--prefill=3", "--decode=2", "--prefill-device=cuda", "--gpu-memory-utilization=0.5"},
               {.cpus = {0, 1, 2, 3}, .threads = 4, .gpus = {"4", "7"}});
  for (const int index : {0, 1, 2}) {
    const ChildOptions& command = plans[index].command;
    EXPECT_EQ(command.environment.at("CUDA_VISIBLE_DEVICES"), index == 1 ? "7" : "4");
    EXPECT_THAT(command.args, Contains(index == 1 ? "--gpu-memory-utilization=0.5" : "--gpu-memory-utilization=0.25"));
    EXPECT_THAT(command.args, Contains("--device=cuda"));
    EXPECT_THAT(command.cpus, IsEmpty());
  }
  EXPECT_THAT(plans[4].command.cpus, ElementsAre(2, 3));
  EXPECT_THAT(plans[4].command.args, testing::IsSupersetOf({"--device=auto", "--gpu-memory-utilization=0.25"}));
}

TEST(UpPlan, ARolesDeviceOverridesTheCommonOne) {
  const auto plans = plan_for({"m", "--device=cuda", "--prefill-device=cpu", "-dp=2"}, {.gpus = {"0", "1", "2"}});
  EXPECT_THAT(plans[0].command.args, Contains("--device=cpu"));
  EXPECT_FALSE(plans[0].command.environment.contains("CUDA_VISIBLE_DEVICES"));
  EXPECT_THAT(plans[1].command.args, Contains("--device=cuda"));
  EXPECT_EQ(plans[1].command.environment.at("CUDA_VISIBLE_DEVICES"), "0,1");
  EXPECT_ANY_THROW(plan_for({"m", "--decode-device=cuda"}, {}));
}

TEST(UpPlan, TheRouterPushesWhereTheConnectorDoes) {
  Flags flags(up_flags());
  flags.set("model", "m");
  flags.set("kv-transfer-config", R"({"kv_connector": "MoRIIOConnector"})");
  EXPECT_EQ(read_up_models(flags).front().flags.text("kv-transfer-mode"), "push");
}

TEST(UpPlan, SomeInstancesWithoutRolesMayBeOnGpus) {
  const auto plans = plan_for({"m", "--instances=2", "--gpu-instances=1"}, {.gpus = {"0"}});
  ASSERT_EQ(plans.size(), 2U);
  EXPECT_EQ(plans[1].name, "instance-1");
  EXPECT_EQ(plans[1].role, router::Role::kAny);
  EXPECT_THAT(plans[0].command.args, Contains("--device=cuda"));
  EXPECT_THAT(plans[1].command.args, Contains("--device=cpu"));
  EXPECT_THAT(plans[1].command.args, Contains(HasSubstr("kv_both")));
  EXPECT_FALSE(plans[0].may_overlap);
  EXPECT_TRUE(plans[1].may_overlap);
}

TEST(UpPlan, EachModelLaysItsFlagsOverTheCommonOnes) {
  const auto plans = plan_for({"--max-model-len=64", "--gpu-memory-utilization=0.75", "--models",
                               R"({"model": "a", "decode": 1, "max_model_len": 32, "served-model-name": ["x", "y"]})",
                               R"({"model": "b", "gpu-memory-utilization": 0.25})"},
                              {.cpus = {0, 1, 2}, .threads = 3});
  ASSERT_EQ(plans.size(), 3U);
  EXPECT_EQ(plans[1].name, "m1-decode-0");
  EXPECT_THAT(plans[1].command.args, testing::IsSupersetOf({"--model=a", "--max-model-len=32", "--served-model-name=y",
                                                            "--gpu-memory-utilization=0.25"}));
  EXPECT_EQ(plans[2].name, "m2-instance-0");
  EXPECT_THAT(plans[2].command.cpus, ElementsAre(2));
  EXPECT_THAT(plans[2].command.args,
              testing::IsSupersetOf({"--model=b", "--max-model-len=64", "--gpu-memory-utilization=0.25"}));
  EXPECT_THAT(plans[2].command.args, testing::Not(Contains(HasSubstr("kv-transfer-config"))));
  EXPECT_EQ(plans[2].command.environment.at("ESTAFET_WEIGHT_SHARERS"), "1");
}

TEST(UpPlan, MistakesInRolesAndModelsAreNamed) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{"m", "--instances=2", "--decode=1"}, "does not go with --decode"},
      {{"m", "--gpu-instances=1"}, "needs --instances"},
      {{"m", "--instances=1", "--gpu-instances=2"}, "more than --instances"},
      {{"m", "--models", "a"}, "beside `models`"},
      {{"--models", "a", "a"}, "entry 2 of `models`: an earlier model is called a"},
      {{"--models", R"({"instances": 2})"}, "no `model`"},
      {{"--models", R"({"model": "a", "port": 1})"}, "`port` is for all models"},
      {{"--models", R"({"model": "a", "instanses": 1})"}, "--instances"},
      {{"--models", R"({"model": ["a", "b"]})"}, "may have a list"},
      {{"--models", "a", R"({"model": "b", "gpu-memory-utilization": 0.9})"}, "no room for m1-instance-0"}};
  for (const auto& mistake : cases) {
    EXPECT_THAT([&] { plan_for(mistake.first, {}); },
                testing::ThrowsMessage<std::exception>(HasSubstr(mistake.second)));
  }
}

TEST(UpPlan, EventsAndTheirReplayStayWhereTheRouterLooks) {
  const auto plans = plan_for({"m", "--host=192.0.2.1", "--kv-events-config",
                               R"({"enable_kv_cache_events": true, "replay_endpoint": "tcp://*:6000"})"},
                              {});
  EXPECT_THAT(plans[1].command.args,
              Contains(HasSubstr(R"("replay_endpoint":"tcp://*:6001","endpoint":"tcp://*:5558")")));
}

}  // namespace
}  // namespace estafet
