#include "cache/copy_run.h"

#include <gtest/gtest.h>

#include <vector>

#include "base/hash.h"

namespace estafet {
namespace {

TEST(HostCopy, TouchesExactlyTheBytesOfItsRuns) {
  const std::vector<CopyRun> copies{
      {3, 1, 9000, 2, 9001, 9100}, {70, 19000, 5}, {0, 19100, 132, 4, 200, 133}, {11, 20000, 4096}, {5, 24100, 64}};
  const ZeroRun zeroes{25000, 7, 3, 10};
  std::vector<std::byte> source(20000);
  for (size_t at = 0; at < source.size(); ++at) source[at] = static_cast<std::byte>(mix64(at));
  std::vector<std::byte> expected(26000, std::byte{0xee});
  std::vector<std::byte> destination = expected;
  for (const CopyRun& run : copies) {
    for (int64_t at = 0; at < run.bytes * run.count; ++at) {
      expected[run.destination + at / run.bytes * run.destination_stride + at % run.bytes] =
          source[run.source + at / run.bytes * run.source_stride + at % run.bytes];
    }
  }
  for (int at = 0; at < 21; ++at) expected[25000 + at / 7 * 10 + at % 7] = std::byte{};

  copy_runs({}, nullptr, nullptr);
  copy_runs(copies, source.data(), destination.data());
  zero_runs({&zeroes, 1}, destination.data());
  EXPECT_TRUE(destination == expected);
}

}  // namespace
}  // namespace estafet
