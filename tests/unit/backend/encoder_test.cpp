#include "backend/encoder_checks.h"

namespace estafet {
namespace {

class EncoderTest : public KernelTest {
 protected:
  std::unique_ptr<Backend> backend_ = make_backend();
  EncoderChecks checks_{*backend_, 3 * tolerance()};
};

TEST_P(EncoderTest, ASegmentAttendsToItselfAlone) {
  checks_.attention({.heads = 2, .head_size = 32, .scale = 0.2F}, {1, 70, 16});
  checks_.attention({.heads = 2, .head_size = 72, .scale = 0.1F}, {5, 33, 2});
  checks_.attention({.heads = 1, .head_size = 6, .scale = 0.4F}, {40, 290, 3});
}

TEST_P(EncoderTest, AWindowReachesBothWays) {
  checks_.attention({.heads = 1, .head_size = 16, .scale = 0.25F, .reach = 9}, {400, 600, 4});
}

TEST_P(EncoderTest, HeadsTurnByTheGivenAngles) { checks_.rotation(); }
TEST_P(EncoderTest, RowsAreAddedAndAveraged) { checks_.tables_and_means(); }
TEST_P(EncoderTest, GeluIsExact) { checks_.exact_gelu(); }

INSTANTIATE_TEST_SUITE_P(Cpu, EncoderTest, KernelTest::choices(), KernelTest::name);

}  // namespace
}  // namespace estafet
