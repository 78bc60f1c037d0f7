#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "http/request_record.h"

namespace estafet::telemetry {

// What kind of process a request came to.
enum class Front : uint8_t { kInstance, kRouter };

// The status of a request whose client left, as in nginx's logs.
inline constexpr int kClientLeft = 499;

// A request that has ended, in whatever way.
struct EndedRequest {
  http::RequestRecord record;
  std::string method;
  std::string path;
  std::string peer;
  std::string header_id;       // the reply's X-Request-Id
  std::string parent_span_id;  // the caller's
  int status = 0;
  std::string error;
  std::string error_field;
  std::optional<Time> first_event;  // of a stream
  Time end;

  Duration total() const { return end - record.start; }
  // Empty if it made no token.
  std::optional<Duration> time_to_first_token() const;
};

// The path if it is a route that runs or reads a prompt, and otherwise "other", so that it can be a label.
std::string_view route_label(std::string_view path);

// An instance's own work, or on a router that of all legs, with no time counted twice. Empty if none is known.
std::optional<http::Work> work_of(const http::RequestRecord& record, Time now);

// NAME=VALUE pairs, where a value that is not one plain word is a JSON string.
std::string describe(const EndedRequest& request);

}  // namespace estafet::telemetry
