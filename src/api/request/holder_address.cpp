#include "api/request/holder_address.h"

#include <algorithm>
#include <cctype>
#include <string_view>

#include "api/request/limits.h"
#include "base/json.h"

namespace estafet::api {
namespace {

bool is_host(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char character) {
    return std::isalnum(character) != 0 || std::string_view(".-_:%").find(character) != std::string_view::npos;
  });
}

std::string read_remote_host(const Field& params) {
  const Field field = params.require("remote_host");
  if (!is_host(field.nonempty_text(kMaxNameBytes))) field.expect("a host name or an IP address");
  return field.text();
}

int read_port_or_its_text(const Field& field) {
  if (!field.json().is_string()) return field.integer(1, kHighestPort);
  const std::optional<int> port = parse_port(field.text());
  if (!port) field.expect("a port");
  return *port;
}

// The id is "___prefill_addr_ADDRESS___decode_addr_ADDRESS_HEX", and an address "host:HOST,handshake:PORT,notify:PORT".
std::optional<Endpoint> prefill_address_in(std::string_view request_id) {
  constexpr std::string_view kBeforeHost = "___prefill_addr_host:";
  constexpr std::string_view kBeforePort = ",handshake:";
  const size_t start = request_id.find(kBeforeHost);
  if (start == std::string_view::npos) return std::nullopt;
  std::string_view address = request_id.substr(start + kBeforeHost.size());
  address = address.substr(0, address.find("___decode_addr_"));
  const std::string_view host = address.substr(0, address.find(','));
  const size_t key = address.find(kBeforePort);
  const std::string_view rest = key == std::string_view::npos ? "" : address.substr(key + kBeforePort.size());
  const std::optional<int> port = parse_port(rest.substr(0, rest.find(',')));
  if (!is_host(host) || !port) refuse("X-Request-Id", "has a prefill address that is not host:HOST,handshake:PORT");
  return Endpoint{std::string(host), *port};
}

}  // namespace

Endpoint read_holder(const Field& params) {
  return {read_remote_host(params), params.require("remote_port").integer(1, kHighestPort)};
}

Endpoint read_moriio_holder(const Field& params, const std::optional<std::string>& request_id) {
  if (std::optional<Endpoint> address = prefill_address_in(request_id.value_or(""))) return *std::move(address);
  const std::optional<Field> port = params.find("remote_handshake_port");
  return {read_remote_host(params), read_port_or_its_text(port ? *port : params.require("remote_port"))};
}

}  // namespace estafet::api
