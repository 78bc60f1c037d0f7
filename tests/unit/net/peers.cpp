#include "net/peers.h"

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"

namespace estafet::net {
namespace {

constexpr Duration kPatience = std::chrono::seconds(60);

[[noreturn]] void serve_echoes(const FileDescriptor& report) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  TestPeer peer;
  peer.react = [&](const TestPeer::Received& message) { peer.send(message.link, message.header, message.payload); };
  const int port = peer.transport->endpoint().port;
  ESTAFET_CHECK(write(report.get(), &port, sizeof port) == sizeof port);
  while (true) {
    peer.transport->poll(peer, Duration::max());
    peer.received.clear();
  }
}

}  // namespace

std::string patterned_bytes(size_t size, uint64_t seed) {
  std::string bytes(size, '\0');
  for (size_t at = 0; at < size; at += sizeof seed) {
    const uint64_t word = mix64((seed << 32U) + at);
    std::memcpy(&bytes[at], &word, std::min(sizeof word, size - at));
  }
  return bytes;
}

TestPeer::TestPeer(const UcxTransportOptions& options) : transport(make_ucx_transport(options)) {}

UcxTransportOptions TestPeer::patient_options() { return {.secret = default_secret, .link_timeout = kPatience}; }

void TestPeer::send(LinkId link, std::string_view header, const std::string& payload) const {
  transport->send(link, header, payload.size(),
                  [&](std::byte* to) { std::memcpy(to, payload.data(), payload.size()); });
}

void TestPeer::on_message(LinkId link, std::string_view header, std::span<const std::byte> payload) {
  received.push_back({link, std::string(header), {reinterpret_cast<const char*>(payload.data()), payload.size()}});
  if (react) react(received.back());
}

void TestPeer::on_link_down(LinkId link, const std::string& reason) { EXPECT_TRUE(down.emplace(link, reason).second); }

bool poll_until(std::initializer_list<TestPeer*> peers, const std::function<bool()>& done) {
  const Time deadline = Clock::now() + kPatience / 2;
  // A lone peer sleeps for long, so a lost wake-up fails the test.
  const Duration nap = peers.size() == 1 ? kPatience / 2 : std::chrono::microseconds(200);
  while (!done() && Clock::now() < deadline) {
    for (TestPeer* peer : peers) peer->transport->poll(*peer, nap);
  }
  return Clock::now() < deadline;
}

LinkId join_peers(TestPeer& caller, LinkId link, TestPeer& callee) {
  const size_t before = callee.up.size();
  caller.transport->connect(link, callee.transport->endpoint());
  const auto both_up = [&] { return std::ranges::count(caller.up, link) == 1 && callee.up.size() > before; };
  EXPECT_TRUE(poll_until({&caller, &callee}, [&] { return both_up() || caller.down.contains(link); }));
  EXPECT_FALSE(caller.down.contains(link)) << caller.down.at(link);
  return both_up() ? callee.up.back() : 0;
}

EchoProcess::EchoProcess() {
  std::array<int, 2> ends{};
  ESTAFET_CHECK(pipe(ends.data()) == 0);
  const FileDescriptor reader(ends[0]);
  {
    const FileDescriptor writer(ends[1]);
    pid_ = fork();
    ESTAFET_CHECK(pid_ >= 0);
    if (pid_ == 0) serve_echoes(writer);
  }
  ESTAFET_CHECK(read(reader.get(), &port_, sizeof port_) == sizeof port_);
}

EchoProcess::~EchoProcess() {
  signal(SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void EchoProcess::stop() const {
  signal(SIGSTOP);
  waitpid(pid_, nullptr, WUNTRACED);
}

void EchoProcess::signal(int number) const { kill(pid_, number); }

}  // namespace estafet::net
