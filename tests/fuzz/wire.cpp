#include "fuzzing.h"
#include "http/guard.h"
#include "http/model_card.h"
#include "messaging/event_wire.h"
#include "messaging/registration.h"
#include "net/link/frame.h"
#include "net/link/handshake.h"
#include "net/link/message_stream.h"
#include "transfer/messages.h"

namespace estafet {
namespace {

// A real caller's greeting comes first if `greeted`, so that the input reaches the later steps.
void shake_hands(std::string_view input, bool greeted) {
  using net::Role;
  net::Handshake callee(Role::kCallee, {.secret = "secret"});
  if (greeted) callee.receive(net::Handshake(Role::kCaller, {.secret = "secret"}).take_output());
  callee.receive(input.substr(0, input.size() / 2));
  callee.receive(input.substr(input.size() / 2));
  ESTAFET_CHECK(!callee.peer_address() && !callee.hands_over_socket());
}

// In pieces of changing sizes, as a socket gives them.
void read_frames(std::string_view input) {
  net::BufferPool pool(net::kNetworkFrameBytes);
  net::FrameReader reader(pool);
  net::MessageStream stream(pool, 0, net::kNetworkFrameBytes);
  while (!input.empty()) {
    const std::span<char> room = reader.room();
    const size_t bytes = input.copy(room.data(), std::min(room.size(), 1 + input.size() % 61));
    input.remove_prefix(bytes);
    if (const std::optional<net::Frame> frame = reader.on_filled(bytes)) stream.receive(*frame);
  }
}

void read_http_details(std::string_view input) {
  http::read_model_card(input);
  const http::Request request{.headers = {{"Host", std::string(take_piece(input))}, {"Origin", std::string(input)}}};
  http::is_same_origin(request);
  http::HostRules{.names = {"*.test"}}.allow(request);
}

}  // namespace

// As each kind of bytes that one process sends another, but for HTTP's own framing and the API's bodies.
void fuzz(std::string_view input) {
  for (const bool greeted : {false, true}) allowing_refusal([&] { shake_hands(input, greeted); });
  allowing_refusal([&] { read_frames(input); });
  read_http_details(input);
  allowing_refusal([&] { messaging::decode_registration(input); });
  allowing_refusal([&] { messaging::decode_events(input); });
  const std::string bytes = wire::encode(wire::decode(input));
  ESTAFET_CHECK(wire::encode(wire::decode(bytes)) == bytes);
}

}  // namespace estafet
