#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/endpoint.h"
#include "messaging/socket.h"

// The msgpack map with which an instance of MoRIIOConnector makes itself known to a proxy.
namespace estafet::messaging {

// What a router needs to know of a registration.
struct Registrant {
  bool prefill = false;
  bool writes = false;       // WRITE mode, in which both legs run at once
  std::string http_address;  // HOST:PORT, or a URL
};

struct Registration {
  Registrant registrant;
  Endpoint handshake;
  int notify_port = 0;
  int data_parallel_size = 1;
  int tensor_parallel_size = 1;
};

std::string encode_registration(const Registration& registration);

// Also reads the form of vLLM's older releases. Empty for a HELLO message. Throws kInvalid.
std::optional<Registrant> decode_registration(std::string_view bytes);

// Sends registrations to a proxy every three seconds for as long as it lives. The proxy may start later, or restart.
class Announcer {
 public:
  Announcer(const Endpoint& proxy, const std::vector<Registration>& registrations);

 private:
  void run(const std::stop_token& stop);

  Endpoint proxy_;
  std::vector<std::string> messages_;
  Socket socket_;
  std::jthread thread_;
};

}  // namespace estafet::messaging
