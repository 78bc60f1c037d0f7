#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace estafet::http {

// Names and values in the order sent. Control characters become spaces on the way out, so a value cannot add a line.
// Content-Length, Transfer-Encoding and Connection are left out, since the server and the client set them.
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
  // Whether it came with the first of the server's API keys. The guard leaves it empty if either has no key.
  std::optional<bool> has_first_key;

  std::optional<std::string_view> header(std::string_view name) const { return find_header(headers, name); }
};

struct Response {
  int status = 200;
  std::string content_type = "application/json";
  std::string body;
  Headers headers;
};

// "Not Found" for 404.
std::string_view reason_phrase(int status);

// vLLM's shape: {"error": {"message", "type", "param", "code"}}. An empty `param` becomes null.
Response error_response(int status, std::string_view message, std::string_view param = {});

// The status follows an Error's kind: 400 for invalid and unsupported, 404 for not found, 413 for too large, 429 for
// overloaded and 503 for unavailable. Anything else is 500.
Response error_response(const std::exception& error);

}  // namespace estafet::http
