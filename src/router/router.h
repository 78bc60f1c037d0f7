#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "http/event_loop.h"
#include "http/routes.h"
#include "http/url.h"
#include "router/fleet/fleet.h"
#include "router/options.h"

namespace estafet::router {

struct Context;
class Discovery;

// Makes prefill and decode instances look like one server. Use it on the loop's thread.
class Router {
 public:
  Router(http::EventLoop& loop, const Options& options);
  ~Router();

  void handle(http::Request request, http::ReplyPtr reply) { routes_.dispatch(std::move(request), std::move(reply)); }

  void add_instance(const http::Url& url, Role role);
  // Checks its health until it is removed from the fleet. It gets requests only while it is a member.
  void watch(InstancePtr instance);
  Fleet& fleet();
  // `callback` is told each time that an instance has been silent for the health timeout.
  void on_instance_lost(std::function<void(const http::Url&)> callback);

  // Takes registrations from now on. The host is an address in numbers. Returns the port that was bound.
  int start_discovery(const Endpoint& address);

  // While it is set, /health answers 503 even if a request could be served.
  void set_starting(bool starting) { starting_ = starting; }
  // No request is running, and no ticket is waiting to be given back.
  bool is_idle() const;

 private:
  http::Response health() const;
  void generate(http::Request request, http::ReplyPtr reply);

  std::unique_ptr<Context> context_;
  std::unique_ptr<Discovery> discovery_;
  http::RouteTable routes_;
  uint64_t seed_counter_;
  bool starting_ = false;
};

}  // namespace estafet::router
