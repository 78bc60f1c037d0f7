#include <gtest/gtest.h>
#include <xxhash.h>

#include <cstdint>
#include <vector>

#include "base/hash.h"

namespace estafet {
namespace {

TEST(Checksum, EqualsThePackagedLibraryAtEveryLengthAndAlignment) {
  std::vector<uint8_t> bytes(70'100);
  for (size_t at = 0; at < bytes.size(); ++at) bytes[at] = static_cast<uint8_t>(mix64(at));
  for (size_t size = 0; size < 70'000; size += size < 2100 ? 1 : 4999) {
    const uint8_t* data = &bytes[size % 64];
    for (const uint64_t seed : {uint64_t{0}, mix64(size)}) {
      ASSERT_EQ(checksum(data, size, seed), XXH3_64bits_withSeed(data, size, seed)) << size;
    }
  }
}

}  // namespace
}  // namespace estafet
