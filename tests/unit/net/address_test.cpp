#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "base/error.h"
#include "net/interfaces.h"
#include "net/ip_address.h"

namespace estafet::net {
namespace {

IpAddress ip(const std::string& text) { return IpAddress::parse(text).value(); }

TEST(AllowList, MatchesByPrefixAndFamily) {
  const AllowList list = AllowList::parse(std::vector<std::string>{"10.1.2.3/23", "192.0.2.7", "2001:db8::/33"});
  for (const char* inside : {"10.1.2.0", "10.1.3.255", "::ffff:10.1.2.9", "192.0.2.7", "[2001:db8:7fff::1]"}) {
    EXPECT_TRUE(list.allows(ip(inside))) << inside;
  }
  for (const char* outside : {"10.1.1.255", "10.1.4.0", "192.0.2.6", "2001:db8:8000::", "::10.1.2.9", "127.0.0.1"}) {
    EXPECT_FALSE(list.allows(ip(outside))) << outside;
  }
  const AllowList any_v4 = AllowList::parse(std::vector<std::string>{"0.0.0.0/0"});
  EXPECT_TRUE(any_v4.allows(ip("198.51.100.1")));
  EXPECT_FALSE(any_v4.allows(ip("::1")) || any_v4.allows(ip("0.0.0.0")));
}

TEST(AllowList, NamesABadEntry) {
  for (const std::string entry : {"10.0.0.0/33", "10.0.0.0/", "10.0.0.0/-1", "10.0.0.0/8x", "::/129", "x/8", "a b"}) {
    EXPECT_THAT([&] { AllowList::parse({&entry, 1}); }, testing::ThrowsMessage<Error>(testing::HasSubstr(entry)));
  }
}

// What is advertised, the interface, and the default allow-list.
std::string local_summary(const std::string& host) {
  const std::vector<Interface> interfaces{{"lo", {ip("127.0.0.1"), 104}},
                                          {"ib0", {ip("10.9.0.4"), 112}},
                                          {"eth0", {ip("fe80::1"), 64}, true},
                                          {"eth0", {ip("192.0.2.4"), 120}, true}};
  const LocalAddress local = find_local_address(host, interfaces);
  return local.advertised + " " + local.interface.name + " " + AllowList(local.networks).to_string();
}

TEST(LocalAddress, FollowsTheConfiguredInterface) {
  EXPECT_EQ(local_summary("localhost"), "localhost lo 127.0.0.1/8");
  EXPECT_EQ(local_summary("10.9.0.4"), "10.9.0.4 ib0 10.9.0.4/16");
  EXPECT_EQ(local_summary("0.0.0.0"), "192.0.2.4 eth0 192.0.2.4/24, 127.0.0.1/8");
  EXPECT_EQ(local_summary("::"), "192.0.2.4 eth0 192.0.2.4/24, 127.0.0.1/8");
  EXPECT_THAT([] { local_summary("10.9.0.5"); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("VLLM_NIXL_SIDE_CHANNEL_HOST")));
}

}  // namespace
}  // namespace estafet::net
