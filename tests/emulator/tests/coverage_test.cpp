#include <gmock/gmock.h>

#include "emulator/kernels.h"

namespace estafet::emulator {
namespace {

// Fails a run of all the tests if some kernel had no part in it.
class KernelCoverage : public testing::Environment {
 public:
  void TearDown() override {
    const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
    if (tests.test_to_run_count() < tests.total_test_count()) return;
    EXPECT_THAT(kernels_never_run(), testing::IsEmpty()) << "no test launches the kernels with these ids";
  }
};

bool add_coverage_check() noexcept {
  return testing::AddGlobalTestEnvironment(new (std::nothrow) KernelCoverage) != nullptr;
}

const bool kChecksCoverage = add_coverage_check();

}  // namespace
}  // namespace estafet::emulator
