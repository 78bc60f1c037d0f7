#include "base/endpoint.h"

#include <gtest/gtest.h>

namespace estafet {
namespace {

TEST(ParsePort, TakesOnlyAWholeNumberInRange) {
  EXPECT_EQ(parse_port("1"), 1);
  EXPECT_EQ(parse_port("65535"), 65535);
  EXPECT_EQ(parse_port("0", 0), 0);
  for (const char* text : {"", "0", "-1", "+80", " 80", "80x", "65536", "4294967376"}) {
    EXPECT_FALSE(parse_port(text)) << text;
  }
}

TEST(ParseEndpoint, ReadsWhatAnEndpointWrites) {
  for (const Endpoint& endpoint : {Endpoint{"host", 80}, Endpoint{"::1", 0}, Endpoint{"*", 5557}}) {
    EXPECT_EQ(parse_endpoint(endpoint.to_string()), endpoint);
  }
  for (const char* text : {"", "host", "host:", ":80", "[]:80", "[::1]", "host:65536"}) {
    EXPECT_FALSE(parse_endpoint(text)) << text;
  }
}

}  // namespace
}  // namespace estafet
