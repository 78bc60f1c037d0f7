#include "fuzzing.h"
#include "messaging/event_wire.h"
#include "messaging/registration.h"
#include "net/link/handshake.h"
#include "transfer/messages.h"

namespace estafet {
namespace {

// A real caller's greeting comes first if `greeted`, so that the input reaches the later steps.
void shake_hands(std::string_view input, bool greeted) {
  using Role = net::Handshake::Role;
  net::Handshake callee(Role::kCallee, {.secret = "secret"});
  if (greeted) callee.receive(net::Handshake(Role::kCaller, {.secret = "secret"}).take_output());
  callee.receive(input.substr(0, input.size() / 2));
  callee.receive(input.substr(input.size() / 2));
  ESTAFET_CHECK(!callee.peer_address());
}

}  // namespace

// As each kind of bytes that one process sends another outside HTTP.
void fuzz(std::string_view input) {
  for (const bool greeted : {false, true}) allowing_refusal([&] { shake_hands(input, greeted); });
  allowing_refusal([&] { messaging::decode_registration(input); });
  allowing_refusal([&] { messaging::decode_events(input); });
  const std::string bytes = wire::encode(wire::decode(input));
  ESTAFET_CHECK(wire::encode(wire::decode(bytes)) == bytes);
}

}  // namespace estafet
