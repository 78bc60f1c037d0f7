#include "cli/commands/gpu_dealing.h"

#include <gmock/gmock.h>

namespace estafet {
namespace {

using testing::ElementsAre;

auto has_gpus(const std::vector<std::string>& gpus, int sharers) { return testing::FieldsAre(gpus, sharers); }

TEST(GpuDealing, NamesAreTheVisibleOnesOrNumbers) {
  EXPECT_THAT(name_gpus(std::nullopt, 2), ElementsAre("0", "1"));
  EXPECT_THAT(name_gpus("3, GPU-8f2a,-1,5", 2), ElementsAre("3", "GPU-8f2a"));
}

TEST(GpuDealing, EachInstanceGetsItsOwnWhileTheyLast) {
  EXPECT_THAT(deal_gpus({"a", "b", "c", "d", "e"}, 2, 2),
              ElementsAre(has_gpus({"a", "b"}, 1), has_gpus({"c", "d"}, 1)));
}

TEST(GpuDealing, InstancesShareWhenThereAreTooFew) {
  EXPECT_THAT(deal_gpus({"a", "b"}, 3, 1), ElementsAre(has_gpus({"a"}, 2), has_gpus({"b"}, 1), has_gpus({"a"}, 2)));
  EXPECT_THAT(deal_gpus({"a", "b", "c"}, 2, 2), ElementsAre(has_gpus({"a", "b"}, 2), has_gpus({"c", "a"}, 2)));
  EXPECT_THAT(deal_gpus({"a"}, 2, 4), ElementsAre(has_gpus({"a"}, 2), has_gpus({"a"}, 2)));
}

}  // namespace
}  // namespace estafet
