#include "backend/encoder_checks.h"
#include "cuda/gpu_backend.h"

namespace estafet {
namespace {

class GpuEncoderTest : public testing::Test {
 protected:
  cuda::GpuBackend backend_{CudaOptions{}};
  EncoderChecks checks_{backend_, 0.025};
};

TEST_F(GpuEncoderTest, ASegmentAttendsToItselfAlone) {
  checks_.attention({.heads = 2, .head_size = 24, .scale = 0.2F}, {1, 140, 16});
  for (const int size : {64, 72, 128}) checks_.attention({.heads = 2, .head_size = size, .scale = 0.1F}, {5, 66, 2});
}

TEST_F(GpuEncoderTest, AWindowReachesBothWays) {
  checks_.attention({.heads = 1, .head_size = 16, .scale = 0.25F, .reach = 9}, {30, 270, 4});
}

TEST_F(GpuEncoderTest, HeadsTurnByTheGivenAngles) { checks_.rotation(); }
TEST_F(GpuEncoderTest, RowsAreAddedAndAveraged) { checks_.tables_and_means(); }
TEST_F(GpuEncoderTest, GeluIsExact) { checks_.exact_gelu(); }

}  // namespace
}  // namespace estafet
