#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace estafet::http {

// Names and values in the order sent. Control characters become spaces on the way out, so a value cannot add a line.
// Content-Length, Transfer-Encoding and Connection are the library's to set.
using Headers = std::vector<std::pair<std::string, std::string>>;

// The first value of a header, whatever the case of its name.
std::optional<std::string_view> find_header(const Headers& headers, std::string_view name);

bool equal_ignoring_case(std::string_view left, std::string_view right);

struct Request {
  // HEAD arrives as GET, and the server leaves out the reply's body.
  std::string method = "GET";
  // Neither is percent-decoded. The query is what follows the '?'.
  std::string path = "/";
  std::string query;
  Headers headers;
  std::string body;
  // Set by the server.
  std::string peer_address;
  bool peer_is_loopback = false;
  int peer_port = 0;
  int own_port = 0;
  std::optional<uint32_t> peer_user;  // on a Unix socket
  // Set by the guard, if the server has keys and the request has one: whether that is the first.
  std::optional<bool> has_first_key;

  std::optional<std::string_view> header(std::string_view name) const { return find_header(headers, name); }
};

struct Response {
  int status = 200;
  std::string content_type = "application/json";
  std::string body;
  Headers headers;
};

}  // namespace estafet::http
