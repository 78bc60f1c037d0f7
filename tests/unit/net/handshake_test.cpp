#include "net/link/handshake.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "base/error.h"

namespace estafet::net {
namespace {

using testing::HasSubstr;

// Two sides that hear each other a byte at a time.
struct Conversation {
  Handshake caller;
  Handshake callee;
  std::string said_by_caller;
  std::string said_by_callee;
  size_t damaged_byte = std::string::npos;  // of what the caller says

  Conversation(const Credentials& callers, const Credentials& callees)
      : caller(Role::kCaller, callers), callee(Role::kCallee, callees) {}

  void run() {
    for (int round = 0; round < 4; ++round) {
      if (caller.wants_address()) caller.give_address("caller's address");
      for (const char byte : caller.take_output()) {
        callee.receive(std::string(1, said_by_caller.size() == damaged_byte ? static_cast<char>(byte ^ 1) : byte));
        said_by_caller += byte;
      }
      if (callee.wants_address()) callee.give_address("callee's address");
      for (const char byte : callee.take_output()) {
        said_by_callee += byte;
        caller.receive(std::string(1, byte));
      }
    }
  }
};

TEST(Handshake, ExchangesAddressesAndNeverTheSecret) {
  Conversation talk({"open sesame", "here"}, {"open sesame", "here"});
  talk.run();
  EXPECT_EQ(talk.caller.peer_address(), "callee's address");
  EXPECT_EQ(talk.callee.peer_address(), "caller's address");
  EXPECT_EQ(talk.caller.link_key(), talk.callee.link_key());
  EXPECT_THAT(talk.said_by_caller + talk.said_by_callee, testing::Not(HasSubstr("sesame")));
}

TEST(Handshake, BothSidesPickTheBestCarrierThatTheyShare) {
  const auto carrier_of = [](const Credentials& callers, const Credentials& callees) {
    Conversation talk(callers, callees);
    talk.run();
    EXPECT_EQ(talk.caller.carrier(), talk.callee.carrier());
    EXPECT_EQ(talk.callee.hands_over_socket(), !talk.callee.peer_address());
    return talk.caller.carrier();
  };
  EXPECT_EQ(carrier_of({"", "here", true}, {"", "here", true}), Carrier::kSharedMemory);
  EXPECT_EQ(carrier_of({"", "here", true}, {"", "there", true}), Carrier::kRdma);
  EXPECT_EQ(carrier_of({"", "here", true}, {"", "there"}), Carrier::kSocket);
  EXPECT_EQ(carrier_of({}, {}), Carrier::kSocket);
}

TEST(Handshake, NamesBothVersions) {
  Conversation talk({.wire_version = 41}, {.wire_version = 42});
  EXPECT_THAT([&] { talk.run(); }, testing::ThrowsMessage<Error>(HasSubstr("protocol 41 and this instance 42")));
  EXPECT_THAT([&] { talk.caller.receive(talk.callee.take_output()); },
              testing::ThrowsMessage<Error>(HasSubstr("protocol 42 and this instance 41")));
}

TEST(Handshake, ARecordingOfAnEarlierOneProvesNothing) {
  Conversation talk({"secret"}, {"secret"});
  talk.run();
  Handshake callee(Role::kCallee, {"secret"});
  EXPECT_THROW(callee.receive(talk.said_by_caller), Error);
  Handshake caller(Role::kCaller, {"secret"});
  EXPECT_THROW(caller.receive(talk.said_by_callee), Error);
  EXPECT_FALSE(callee.hands_over_socket() || caller.hands_over_socket());
}

TEST(Handshake, AnEchoProvesNothing) {
  Handshake caller(Role::kCaller, {"secret"});
  caller.receive(caller.take_output());
  EXPECT_THROW(caller.receive(caller.take_output()), Error);
}

TEST(Handshake, NoDamagedByteGetsAnAddressAccepted) {
  Conversation clean({"", "here"}, {"", "here"});
  clean.run();
  for (size_t index = 0; index < clean.said_by_caller.size(); ++index) {
    Conversation talk({"", "here"}, {"", "here"});
    talk.damaged_byte = index;
    try {
      talk.run();
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::kUnavailable);
    }
    EXPECT_FALSE(talk.callee.peer_address()) << index;
  }
}

}  // namespace
}  // namespace estafet::net
