#include "messaging/registration.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"

namespace estafet::messaging {
namespace {

// It also bounds how deeply the parser can be made to recurse.
constexpr size_t kMaxRegistrationBytes = 2048;

std::string required_text(const Json& message, const char* key) {
  const auto value = message.find(key);
  if (value == message.end() || !value->is_string()) fail(ErrorKind::kInvalid, "it has no string {}", key);
  return value->get<std::string>();
}

bool is_first_of(const Json& message, const char* key, std::string_view first, std::string_view second) {
  const std::string value = required_text(message, key);
  if (value != first && value != second) fail(ErrorKind::kInvalid, "its {} is neither {} nor {}", key, first, second);
  return value == first;
}

constexpr Duration kPingInterval = std::chrono::seconds(3);
constexpr Duration kPingRetryInterval = std::chrono::milliseconds(100);
constexpr size_t kMaxAnswerBytes = 4096;

}  // namespace

std::string encode_registration(const Registration& registration) {
  const auto& [registrant, handshake, notify_port, data_parallel_size, tensor_parallel_size] = registration;
  const Json message = {
      {"type", registrant.prefill ? "P" : "D"},
      {"http_address", registrant.http_address},
      {"zmq_address", fmt::format("host:{},handshake:{},notify:{}", handshake.host, handshake.port, notify_port)},
      {"dp_size", data_parallel_size},
      {"tp_size", tensor_parallel_size},
      {"transfer_mode", registrant.writes ? "WRITE" : "READ"}};
  std::string bytes;
  Json::to_msgpack(message, bytes);
  return bytes;
}

std::optional<Registrant> decode_registration(std::string_view bytes) {
  if (bytes.size() > kMaxRegistrationBytes) fail(ErrorKind::kInvalid, "it has over {} bytes", kMaxRegistrationBytes);
  const Json message = Json::from_msgpack(bytes, /*strict=*/true, /*allow_exceptions=*/false);
  if (!message.is_object()) fail(ErrorKind::kInvalid, "it is not a msgpack map");
  const std::string type = required_text(message, "type");
  if (type == "HELLO") return std::nullopt;

  const bool older = type == "register";
  Registrant registrant{
      .prefill = is_first_of(message, older ? "role" : "type", "P", "D"),
      .writes = message.contains("transfer_mode") && is_first_of(message, "transfer_mode", "WRITE", "READ"),
      .http_address = required_text(message, older ? "request_address" : "http_address")};
  // The older form names a route, such as http://HOST:PORT/v1/completions.
  std::string& address = registrant.http_address;
  for (const std::string_view ending : {"/completions", "/chat", "/v1"}) {
    if (address.ends_with(ending)) address.resize(address.size() - ending.size());
  }
  return registrant;
}

Announcer::Announcer(const Endpoint& proxy, const std::vector<Registration>& registrations)
    : proxy_(proxy), messages_(registrations.size()), socket_(SocketKind::kDealer, kMaxAnswerBytes) {
  std::ranges::transform(registrations, messages_.begin(), encode_registration);
  socket_.connect(proxy);
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void Announcer::run(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "estafet-ping");
  const std::stop_callback interrupt(stop, [this] { socket_.interrupt(); });
  Time last_sent = Clock::now();
  bool registered = false;
  bool warned = false;
  while (!stop.stop_requested()) {
    const bool sent = std::ranges::all_of(messages_, [&](const std::string& bytes) { return socket_.send({bytes}); });
    if (sent) {
      if (!std::exchange(registered, true)) log_info("Registered with the proxy at {}", proxy_.to_string());
      last_sent = Clock::now();
      warned = false;
    } else if (Clock::now() - last_sent > 2 * kPingInterval && !std::exchange(warned, true)) {
      log_warning("No proxy listens at {}; still trying to register", proxy_.to_string());
      registered = false;
    }
    // Receiving is a sleep that can be interrupted. Any answer of the proxy is dropped.
    const Time next = Clock::now() + (sent ? kPingInterval : kPingRetryInterval);
    for (Time now = Clock::now(); now < next && !stop.stop_requested(); now = Clock::now()) socket_.receive(next - now);
  }
}

}  // namespace estafet::messaging
