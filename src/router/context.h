#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <unordered_set>

#include "http/event_loop.h"
#include "router/adapter_log.h"
#include "router/fleet/fleet.h"
#include "router/fleet/monitor.h"
#include "router/metrics.h"
#include "router/options.h"

namespace estafet::router {

class Leg;

// Work that has no owner. Context::jobs keeps it from its start until it takes itself out.
class Job {
 public:
  virtual ~Job() = default;
};

// What the router's parts share, all on the loop's thread.
struct Context {
  Context(http::EventLoop& event_loop, const Options& router_options);

  // Null if it is a member already.
  InstancePtr add_instance(const http::Url& url, Role role);

  // Runs `work` and then `done`: at once if `bytes` of JSON are few, otherwise without holding up the streams.
  void run_json_work(size_t bytes, http::Task work, http::Task done);

  http::EventLoop& loop;
  Options options;
  Fleet fleet;
  Monitor monitor;
  Counters counters;
  AdapterLog adapter_log;
  int running_requests = 0;
  size_t held_body_bytes = 0;
  std::function<void(const http::Url&)> on_lost;  // see Router::on_instance_lost
  std::unordered_set<Leg*> legs;
  // Last, since they use the rest as they end.
  std::unordered_set<std::shared_ptr<Job>> jobs;
};

}  // namespace estafet::router
