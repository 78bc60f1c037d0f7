#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "base/error.h"
#include "net/link/handshake.h"
#include "net/peers.h"
#include "net/side_socket.h"
#include "net/ucx_context.h"

namespace estafet::net {
namespace {

using testing::HasSubstr;

IpAddress loopback_address() { return *IpAddress::parse("127.0.0.1"); }

UcxTransportOptions options_at(const std::string& host, const std::vector<std::string>& allowed = {},
                               const std::string& secret = {}) {
  UcxTransportOptions options = TestPeer::patient_options();
  options.host = host;
  options.allowed_peers = allowed;
  options.secret = secret;
  return options;
}

// Why the caller could not reach the callee. The callee's user must not have heard of it.
std::string refusal_between(const UcxTransportOptions& caller_options, const UcxTransportOptions& callee_options) {
  TestPeer caller(caller_options);
  TestPeer callee(callee_options);
  caller.transport->connect(1, callee.transport->endpoint());
  EXPECT_TRUE(poll_until({&caller, &callee}, [&] { return !caller.down.empty() || !caller.up.empty(); }));
  EXPECT_TRUE(callee.up.empty() && callee.down.empty());
  return caller.down[1];
}

std::string failure_to_reach(TestPeer& caller, const Endpoint& endpoint) {
  const LinkId link = caller.down.size();
  caller.transport->connect(link, endpoint);
  EXPECT_TRUE(poll_until({&caller}, [&] { return caller.down.contains(link); }));
  return caller.down[link];
}

bool has_hung_up(SideSocket& socket) {
  try {
    socket.receive();
    return false;
  } catch (const Error&) {
    return true;
  }
}

TEST(SideChannel, ATakenPortNamesTheVariable) {
  const TestPeer first;
  EXPECT_THAT([&] { make_ucx_transport({.port = first.transport->endpoint().port}); },
              testing::ThrowsMessage<Error>(HasSubstr("VLLM_NIXL_SIDE_CHANNEL_PORT")));
  EXPECT_THAT([] { make_ucx_transport({.port = 70000}); }, testing::ThrowsMessage<Error>(HasSubstr("70000")));
}

TEST(SideChannel, ARestartedInstanceGetsItsPortBack) {
  TestPeer caller;
  TestPeer callee;
  join_peers(caller, 1, callee);
  UcxTransportOptions same_port = TestPeer::patient_options();
  same_port.port = callee.transport->endpoint().port;
  callee.transport.reset();
  TestPeer replacement(same_port);
  EXPECT_NE(join_peers(caller, 2, replacement), 0U);
  EXPECT_TRUE(caller.down.contains(1));
}

TEST(SideChannel, PeersWithNamesAndTheSameSecretPair) {
  TestPeer caller(options_at("127.0.0.2", {"localhost"}, "open sesame"));
  TestPeer callee(options_at("localhost", {"127.0.0.2/31"}, "open sesame"));
  EXPECT_EQ(callee.transport->endpoint().host, "localhost");
  EXPECT_NE(join_peers(caller, 1, callee), 0U);
}

TEST(SideChannel, SecretsMustAgree) {
  const auto with = [](const std::string& secret) { return options_at("127.0.0.1", {}, secret); };
  EXPECT_THAT(refusal_between(with("a"), with("b")), HasSubstr("secrets differ"));
  EXPECT_THAT(refusal_between(with("a"), with("")),
              HasSubstr("this instance has a shared secret and the peer has none"));
  EXPECT_THAT(refusal_between(with(""), with("b")),
              HasSubstr("the peer has a shared secret and this instance has none"));
}

TEST(SideChannel, ACallerOffTheListIsToldSo) {
  EXPECT_THAT(refusal_between(options_at("127.0.0.3"), options_at("127.0.0.1", {"127.0.0.0/31"})),
              HasSubstr("127.0.0.3 is not on its allow-list"));
}

TEST(SideChannel, AnAddressOffTheListIsNeverDialled) {
  SideListener bystander(loopback_address(), 0);
  TestPeer caller(options_at("127.0.0.1", {"127.0.0.2"}));
  for (const char* host : {"127.0.0.1", "localhost", "::ffff:127.0.0.1", "2130706433"}) {
    EXPECT_THAT(failure_to_reach(caller, {host, bystander.port()}), HasSubstr("127.0.0.1 is not on the allow-list"));
  }
  EXPECT_FALSE(bystander.accept());
}

TEST(SideChannel, BadEndpointsFailWithAReason) {
  TestPeer caller;
  const int closed_port = SideListener(loopback_address(), 0).port();
  EXPECT_THAT(failure_to_reach(caller, {"127.0.0.1", closed_port}), HasSubstr("refused"));
  EXPECT_THAT(failure_to_reach(caller, {"localhost", closed_port}), HasSubstr("refused"));
  for (const int port : {0, -1, 65536}) {
    EXPECT_THAT(failure_to_reach(caller, {"127.0.0.1", port}), HasSubstr("not a port"));
  }
  for (const std::string& host : {std::string(), std::string("127.0.0.1\0x", 11), std::string(9999, 'a')}) {
    EXPECT_THAT(failure_to_reach(caller, {host, closed_port}), HasSubstr("neither a host name nor an address"));
  }
}

TEST(SideChannel, SilenceTimesOutOnBothSides) {
  TestPeer peer({.link_timeout = std::chrono::milliseconds(100)});
  const SideListener mute(loopback_address(), 0);
  EXPECT_THAT(failure_to_reach(peer, {"127.0.0.1", mute.port()}), HasSubstr("no answer on the side channel"));
  SideSocket silent = SideSocket::dial(loopback_address(), loopback_address(), peer.transport->endpoint().port);
  EXPECT_TRUE(poll_until({&peer, &peer}, [&] { return has_hung_up(silent); }));
}

TEST(SideChannel, GarbageAndAFloodDoNotKeepAPeerOut) {
  TestPeer caller;
  TestPeer callee;
  const auto dial = [&] {
    return SideSocket::dial(loopback_address(), loopback_address(), callee.transport->endpoint().port);
  };
  const std::string greeting = Handshake(Role::kCaller, {}).take_output();
  for (const std::string& garbage : {std::string("GET / HTTP/1.1\r\n\r\n"), patterned_bytes(50'000, 1),
                                     greeting + greeting, greeting + patterned_bytes(100, 2)}) {
    SideSocket socket = dial();
    socket.send(garbage);
    EXPECT_TRUE(poll_until({&caller, &callee}, [&] { return has_hung_up(socket); }));
  }
  std::vector<SideSocket> flood;
  for (int index = 0; index < 300; ++index) {
    flood.push_back(dial());
    if (index % 2 == 0) flood.back().send(greeting);
    callee.transport->poll(callee, {});
  }
  EXPECT_NE(join_peers(caller, 1, callee), 0U);
  EXPECT_TRUE(poll_until({&caller, &callee}, [&] { return has_hung_up(flood[0]) && has_hung_up(flood[1]); }));
  EXPECT_EQ(callee.up.size(), 1U);
  EXPECT_TRUE(callee.down.empty());
}

TEST(SideChannel, PeersWithNoUcxTransportInCommonPairOverTheirSocket) {
  for (const char* callers : {"tcp", "tcp,cuda_copy", "rc"}) {
    setenv("UCX_TLS", callers, 1);
    TestPeer caller;
    setenv("UCX_TLS", "sysv", 1);
    TestPeer callee;
    unsetenv("UCX_TLS");
    EXPECT_NE(join_peers(caller, 1, callee), 0U) << callers;
  }
}

TEST(UcxTransports, NeverIncludeTcp) {
  EXPECT_EQ(transports_without_tcp("tcp"), "");
  EXPECT_EQ(transports_without_tcp("rc,tcp:aux,sm"), "rc,sm");
  EXPECT_EQ(transports_without_tcp("^sysv"), "^sysv,tcp");
  for (const char* chosen : {"", "all", "sm,all"}) {
    EXPECT_THAT(transports_without_tcp(chosen), testing::MatchesRegex("\\^.*,tcp"));
  }
}

}  // namespace
}  // namespace estafet::net
