#include "cli/commands/gpu_dealing.h"

#include <gmock/gmock.h>

namespace estafet {
namespace {

using testing::ElementsAre;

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

}  // namespace
}  // namespace estafet
