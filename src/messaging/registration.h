#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/endpoint.h"

// The msgpack map with which an instance of MoRIIOConnector makes itself known to a proxy.
namespace estafet::messaging {

// What a router needs of one.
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

// Also reads the form of older releases. Empty for a mere greeting. Throws kInvalid.
std::optional<Registrant> decode_registration(std::string_view bytes);

}  // namespace estafet::messaging
