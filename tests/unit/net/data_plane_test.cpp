#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "base/files.h"
#include "net/peers.h"

namespace estafet::net {
namespace {

using testing::HasSubstr;

class DataPlane : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    GetParam() == "memory" ? unsetenv("UCX_TLS") : setenv("UCX_TLS", "tcp", 1);
    TestPeer::default_secret = GetParam() == "tls" ? "open sesame" : "";
  }

  void TearDown() override {
    unsetenv("UCX_TLS");
    TestPeer::default_secret.clear();
  }
};

INSTANTIATE_TEST_SUITE_P(Carriers, DataPlane, testing::Values("memory", "tcp", "tls"),
                         [](const auto& tested) { return tested.param; });

void dial_and_wait(TestPeer& peer, LinkId link, const Endpoint& endpoint) {
  peer.transport->connect(link, endpoint);
  ASSERT_TRUE(poll_until({&peer}, [&] { return peer.transport->has_room(link) || peer.down.contains(link); }));
  ASSERT_FALSE(peer.down.contains(link)) << peer.down.at(link);
}

size_t fill_window(const TestPeer& peer, LinkId link) {
  const std::string payload = patterned_bytes(peer.transport->preferred_payload_bytes(), 1);
  size_t sent = 0;
  for (; peer.transport->has_room(link); ++sent) peer.send(link, "filler", payload);
  return sent;
}

void expect_echo(TestPeer& peer, LinkId link) {
  const std::string payload = patterned_bytes(2'000'000, link);
  peer.send(link, "echo", payload);
  ASSERT_TRUE(poll_until({&peer}, [&] { return !peer.received.empty() && peer.received.back().header == "echo"; }));
  EXPECT_TRUE(peer.received.back().link == link && peer.received.back().payload == payload);
  peer.received.clear();
}

auto open_descriptor_count() { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); }

TEST_P(DataPlane, MessagesOfEverySizeArriveInOrderBothWays) {
  const EchoProcess echo;
  TestPeer peer;
  dial_and_wait(peer, 1, echo.endpoint());
  std::vector<size_t> sizes{0, 1, 100, 8000, 64511, 64512, 64513, 65536, 261119, 261120, 261121, 5'000'000, 0, 3};
  for (size_t size = 0; size < 300; ++size) sizes.push_back(size * size);
  const auto header = [](size_t index) { return patterned_bytes(index == 12 ? 400'000 : index % 2, ~index); };
  for (size_t index = 0; index < sizes.size(); ++index) {
    peer.send(1, header(index), patterned_bytes(sizes[index], index));
  }
  ASSERT_TRUE(poll_until({&peer}, [&] { return peer.received.size() == sizes.size(); }));
  for (size_t index = 0; index < sizes.size(); ++index) {
    EXPECT_TRUE(peer.received[index].header == header(index)) << index;
    EXPECT_TRUE(peer.received[index].payload == patterned_bytes(sizes[index], index)) << index;
  }
}

TEST_P(DataPlane, EachMessageComesOnItsOwnLink) {
  TestPeer caller;
  TestPeer callee;
  const LinkId first = join_peers(caller, 1, callee);
  const LinkId second = join_peers(caller, 2, callee);
  EXPECT_NE(first & second & Transport::kIncomingLink, 0U);
  caller.send(2, "two");
  caller.send(1, "one");
  caller.send(3, "nobody");
  ASSERT_TRUE(poll_until({&caller, &callee}, [&] { return callee.received.size() == 2; }));
  EXPECT_THAT(callee.received, testing::UnorderedElementsAre(testing::FieldsAre(first, "one", ""),
                                                             testing::FieldsAre(second, "two", "")));
}

TEST_P(DataPlane, AnInstanceCanCallItself) {
  TestPeer peer;
  dial_and_wait(peer, 1, peer.transport->endpoint());
  peer.send(1, "hello", "me");
  ASSERT_TRUE(poll_until({&peer}, [&] { return !peer.received.empty(); }));
  EXPECT_THAT(peer.received[0], testing::FieldsAre(testing::Ge(Transport::kIncomingLink), "hello", "me"));
}

TEST_P(DataPlane, CloseStillDeliversAndIsNotReportedToTheCloser) {
  TestPeer caller;
  TestPeer callee;
  const LinkId link = join_peers(caller, 1, callee);
  const size_t sent = fill_window(caller, 1) + 1;
  caller.send(1, "last", patterned_bytes(3'000'000, 7));
  caller.transport->close(1);
  caller.send(1, "too late");
  callee.send(link, "unheard");
  ASSERT_TRUE(poll_until({&caller, &callee}, [&] { return callee.down.contains(link); }));
  ASSERT_EQ(callee.received.size(), sent);
  EXPECT_EQ(callee.received.back().header, "last");
  caller.transport->poll(caller, std::chrono::milliseconds(20));
  EXPECT_TRUE(caller.down.empty() && caller.received.empty());
}

TEST_P(DataPlane, TheListenerMayCloseOrThrow) {
  TestPeer caller;
  TestPeer callee;
  join_peers(caller, 1, callee);
  callee.react = [](const auto&) { throw std::logic_error("from the listener"); };
  caller.send(1, "throw");
  EXPECT_THROW(static_cast<void>(poll_until({&caller, &callee}, [] { return false; })), std::logic_error);
  callee.react = [&](const auto& message) { callee.transport->close(message.link); };
  caller.send(1, "close");
  caller.send(1, "unheard");
  ASSERT_TRUE(poll_until({&caller, &callee}, [&] { return caller.down.contains(1); }));
  EXPECT_EQ(callee.received.size(), 2U);
  EXPECT_TRUE(callee.down.empty());
}

TEST_P(DataPlane, AFlippedBitEndsTheLinkAndIsNeverDelivered) {
  TestPeer caller;
  TestPeer callee;
  const LinkId link = join_peers(caller, 1, callee);
  const size_t sent = fill_window(caller, 1);
  std::byte* waiting = nullptr;
  caller.transport->send(1, "damaged", 100,
                         [&](std::byte* payload) { std::fill_n(waiting = payload, 100, std::byte{}); });
  waiting[57] = std::byte{4};
  ASSERT_TRUE(poll_until({&caller, &callee}, [&] { return callee.down.contains(link) && caller.down.contains(1); }));
  EXPECT_THAT(callee.down[link], HasSubstr("checksum"));
  EXPECT_EQ(callee.received.size(), sent);
}

TEST_P(DataPlane, AnOversizedMessageEndsTheLink) {
  TestPeer caller;
  TestPeer callee;
  join_peers(caller, 1, callee);
  caller.transport->send(1, "", Transport::kMaxPayloadBytes + 1, [](std::byte*) { ADD_FAILURE(); });
  ASSERT_TRUE(poll_until({&caller}, [&] { return caller.down.contains(1); }));
  EXPECT_THAT(caller.down[1], HasSubstr("size limit"));
}

TEST_P(DataPlane, APeerKilledMidTransferIsReportedAndLeavesNothing) {
  const EchoProcess survivor;
  const std::vector<EchoProcess> victims(2);
  TestPeer peer;
  dial_and_wait(peer, 9, survivor.endpoint());
  expect_echo(peer, 9);
  const auto descriptors = open_descriptor_count();
  for (LinkId link = 0; link < victims.size(); ++link) {
    dial_and_wait(peer, link, victims[link].endpoint());
    if (link == 1) victims[link].stop();
    for (int message = 0; message < 8; ++message) peer.send(link, "doomed", std::string(1'000'000, 'x'));
    peer.transport->poll(peer, std::chrono::milliseconds(1));
    victims[link].signal(SIGKILL);
    ASSERT_TRUE(poll_until({&peer}, [&] { return peer.down.contains(link); }));
    EXPECT_FALSE(peer.transport->has_room(link));
    expect_echo(peer, 9);
  }
  EXPECT_EQ(open_descriptor_count(), descriptors);
}

TEST_P(DataPlane, AStoppedPeerCostsNoCpuAndHoldsUpNobody) {
  const EchoProcess stopped;
  const EchoProcess running;
  TestPeer peer;
  dial_and_wait(peer, 1, stopped.endpoint());
  dial_and_wait(peer, 2, running.endpoint());
  stopped.stop();
  size_t sent = fill_window(peer, 1);
  for (int extra = 0; extra < 100; ++extra, ++sent) peer.send(1, "queued");
  expect_echo(peer, 2);

  const std::clock_t cpu_before = std::clock();
  for (int nap = 0; nap < 2; ++nap) peer.transport->poll(peer, std::chrono::milliseconds(150));
  EXPECT_LT(std::clock() - cpu_before, CLOCKS_PER_SEC / 20);

  stopped.signal(SIGCONT);
  ASSERT_TRUE(poll_until({&peer}, [&] { return peer.received.size() == sent && peer.transport->has_room(1); }));
}

TEST_P(DataPlane, ShutdownDoesNotWaitForAStoppedPeer) {
  const EchoProcess stopped;
  TestPeer peer;
  dial_and_wait(peer, 1, stopped.endpoint());
  stopped.stop();
  fill_window(peer, 1);
  peer.transport->close(1);
  peer.transport.reset();
  EXPECT_TRUE(peer.down.empty());
}

TEST(Transport, WakeEndsAPollFromAnotherThread) {
  TestPeer peer;
  const std::jthread waker([&] { peer.transport->wake(); });
  const Time limit = Clock::now() + std::chrono::seconds(60);
  peer.transport->poll(peer, std::chrono::seconds(60));
  EXPECT_LT(Clock::now(), limit);
}

TEST(Transport, LeavesSignalsAlone) {
  TestPeer peer;
  dial_and_wait(peer, 1, peer.transport->endpoint());
  for (const int number : {SIGHUP, SIGINT, SIGTERM, SIGALRM, SIGPIPE}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) << number;
  }
}

TEST_P(DataPlane, RunningOutOfDescriptorsOnlyFailsTheNewLink) {
  const EchoProcess echo;
  TestPeer peer;
  dial_and_wait(peer, 0, echo.endpoint());
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  for (LinkId link = 1; link <= 70; link += 3) {
    const rlimit tight{FileDescriptor(dup(STDERR_FILENO)).get() + link - 1, usual.rlim_max};
    setrlimit(RLIMIT_NOFILE, &tight);
    peer.transport->connect(link, echo.endpoint());
    const bool settled =
        poll_until({&peer}, [&] { return peer.down.contains(link) || peer.transport->has_room(link); });
    setrlimit(RLIMIT_NOFILE, &usual);
    ASSERT_TRUE(settled);
  }
  EXPECT_FALSE(peer.down.empty());
  expect_echo(peer, 0);

  const rlimit none{32, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  std::vector<FileDescriptor> hoard(none.rlim_cur);
  for (FileDescriptor& descriptor : hoard) descriptor = FileDescriptor(dup(STDERR_FILENO));
  echo.signal(SIGKILL);
  const bool ended = poll_until({&peer}, [&] { return peer.down.contains(0); });
  setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_TRUE(ended);
}

}  // namespace
}  // namespace estafet::net
