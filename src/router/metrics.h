#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "http/routes.h"

namespace estafet::router {

struct Context;

struct Counters {
  int64_t requests = 0;
  int64_t failed_requests = 0;
  int64_t split_legs = 0;
  int64_t plain_legs = 0;
  int64_t prefill_failures = 0;
  int64_t retries = 0;
  int64_t resumed_streams = 0;
  int64_t released_tickets = 0;
  // By the names of the instance that computed them and of the one that received them.
  std::map<std::pair<std::string, std::string>, int64_t> kv_tokens;
};

// /metrics, and /overview for the page. `/metrics?instances=false` has only the router's series, and answers at once.
void add_metrics_routes(http::RouteTable& routes, Context& context);

}  // namespace estafet::router
