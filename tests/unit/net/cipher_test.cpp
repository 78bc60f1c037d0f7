#include "net/link/cipher.h"

#include <gmock/gmock.h>
#include <sys/socket.h>

#include <array>
#include <future>
#include <string>

#include "base/error.h"
#include "net/control_connection.h"
#include "net/peers.h"

namespace estafet::net {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::string output_of(Cipher& cipher) {
  std::string output;
  cipher.take_output(output);
  return output;
}

void establish(Cipher& caller, Cipher& callee) {
  for (int round = 0; round < 2; ++round) {
    callee.receive(output_of(caller));
    caller.receive(output_of(callee));
  }
}

TEST(Cipher, NeedsTheSameKey) {
  Cipher caller(Role::kCaller, sha256("one"));
  Cipher callee(Role::kCallee, sha256("two"));
  EXPECT_THROW(establish(caller, callee), Error);
}

TEST(Cipher, HidesTheTextAndNoticesAChangedByte) {
  Cipher caller(Role::kCaller, sha256("key"));
  Cipher callee(Role::kCallee, sha256("key"));
  establish(caller, callee);
  std::array<char, 64> plain{};
  caller.encrypt("a private matter");
  std::string records = output_of(caller);
  EXPECT_THAT(records, testing::Not(HasSubstr("private")));
  callee.receive(records);
  EXPECT_EQ(std::string(plain.data(), callee.decrypt(plain)), "a private matter");

  caller.encrypt("another");
  records = output_of(caller);
  records[7] ^= 1;
  callee.receive(records);
  EXPECT_THROW(callee.decrypt(plain), Error);
}

struct ControlPair {
  ControlPair() {
    std::array<int, 2> ends{};
    ESTAFET_CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
    caller.emplace(SideSocket(FileDescriptor(ends[0])));
    callee.emplace(SideSocket(FileDescriptor(ends[1])));
  }

  void shake_hands(const std::string& callers, const std::string& callees) {
    constexpr Duration kPatience = std::chrono::seconds(60);
    [[maybe_unused]] const auto answering = std::async([&] { callee->shake_hands(Role::kCallee, callees, kPatience); });
    caller->shake_hands(Role::kCaller, callers, kPatience);
  }

  std::optional<ControlConnection> caller;
  std::optional<ControlConnection> callee;
};

TEST(ControlConnection, CarriesMessagesOfEverySizeWithAndWithoutASecret) {
  for (const char* secret : {"", "open sesame"}) {
    ControlPair pair;
    pair.shake_hands(secret, secret);
    const std::array<size_t, 7> sizes{0, 1, 16375, 16376, 16377, 3'000'000, 2};
    [[maybe_unused]] const auto sending = std::async([&] {
      for (const size_t size : sizes) pair.caller->send(patterned_bytes(size, size));
    });
    for (const size_t size : sizes) EXPECT_TRUE(pair.callee->receive() == patterned_bytes(size, size)) << size;
    pair.callee->send("back");
    EXPECT_EQ(pair.caller->receive(), "back");
  }
}

TEST(ControlConnection, SecretsMustAgree) {
  EXPECT_THAT([] { ControlPair().shake_hands("a", "b"); }, ThrowsMessage<Error>(HasSubstr("secrets differ")));
  EXPECT_THAT([] { ControlPair().shake_hands("", "b"); }, ThrowsMessage<Error>(HasSubstr("has a shared secret")));
}

}  // namespace
}  // namespace estafet::net
