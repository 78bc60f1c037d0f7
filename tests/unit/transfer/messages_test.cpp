#include "transfer/messages.h"

#include <gtest/gtest.h>

namespace estafet {
namespace {

using namespace std::string_literals;

// Releases pair as long as these bytes stay: the type, the fetch, the number of slices, and five numbers for each.
TEST(WireMessages, OnlyAMarkedParcelDiffersFromTheFirstFormOfItsVersion) {
  const std::string plain =
      "\4"
      "\7\0\0\0\0\0\0\0"
      "\1\0\0\0"
      "\2\0\0\0"
      "\3\0\0\0\5\0\0\0"
      "\0\0\0\0\1\0\0\0"s;
  for (const bool mixed : {false, true}) {
    const wire::Parcel parcel{7, {{2, {3, 5}, {0, 1}}}, mixed};
    const std::string bytes = mixed ? plain + '\1' : plain;
    EXPECT_EQ(wire::encode(parcel), bytes);
    const auto decoded = std::get<wire::Parcel>(wire::decode(bytes));
    EXPECT_EQ(decoded.slices, parcel.slices);
    EXPECT_EQ(decoded.mixed_arithmetic, mixed);
  }
}

}  // namespace
}  // namespace estafet
