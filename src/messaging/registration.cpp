#include "messaging/registration.h"

#include "base/error.h"
#include "base/json.h"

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

}  // namespace estafet::messaging
