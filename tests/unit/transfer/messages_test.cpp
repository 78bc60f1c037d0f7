#include "transfer/messages.h"

#include <gtest/gtest.h>

namespace estafet {
namespace {

using namespace std::string_literals;

// Releases pair as long as these bytes stay: the type, the fetch, the number of slices, five numbers for each, the mark
// of mixed arithmetic, and any payload on the device.
TEST(WireMessages, AParcelKeepsTheFormOfItsVersion) {
  const std::string start =
      "\4"
      "\7\0\0\0\0\0\0\0"
      "\1\0\0\0"
      "\2\0\0\0"
      "\3\0\0\0\5\0\0\0"
      "\0\0\0\0\1\0\0\0"s;
  wire::Parcel parcel{7, {{2, {3, 5}, {0, 1}}}, /*mixed_arithmetic=*/true};
  EXPECT_EQ(wire::encode(parcel), start + "\1\0"s);
  parcel.on_device = {.tag = 4, .bytes = 5, .checksum = 6};
  const std::string bytes = start + "\1\1\4\0\0\0\0\0\0\0\5\0\0\0\0\0\0\0\6\0\0\0\0\0\0\0"s;
  EXPECT_EQ(wire::encode(parcel), bytes);
  const auto decoded = std::get<wire::Parcel>(wire::decode(bytes));
  EXPECT_EQ(decoded.slices, parcel.slices);
  EXPECT_TRUE(decoded.mixed_arithmetic);
  EXPECT_EQ(decoded.on_device.value().checksum, 6);
}

}  // namespace
}  // namespace estafet
