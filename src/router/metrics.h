#pragma once

#include <cstdint>
#include <string>

namespace estafet::router {

class Fleet;

struct Counters {
  int64_t requests = 0;
  int64_t failed_requests = 0;
  int64_t split_legs = 0;
  int64_t plain_legs = 0;
  int64_t prefill_failures = 0;
  int64_t retries = 0;
  int64_t resumed_streams = 0;
  int64_t released_tickets = 0;
};

// In Prometheus's text format.
std::string render_metrics(const Counters& counters, const Fleet& fleet, int running_requests);

}  // namespace estafet::router
