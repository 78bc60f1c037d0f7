#pragma once

#include <optional>
#include <string>

#include "cli/flags/flags.h"
#include "cli/front/front_door.h"
#include "http/event_loop.h"
#include "router/options.h"
#include "router/router.h"

namespace estafet {

// The flags that `router` and `up` share: all but those that name or count the instances.
FlagTable router_flags();

router::Options read_router_options(const Flags& flags);

// A router on its port, from the flags of router_flags().
class RouterService {
 public:
  // Binds the port. Throws Error. Instances are sent `instance_key`, or if it is empty the client's own.
  RouterService(http::EventLoop& loop, const Flags& flags, const router::Options& options,
                const std::string& instance_key);

  router::Router& router() { return router_; }
  void announce() const;

  // Serves until SIGINT or SIGTERM, and then until the running requests have ended. A second signal exits at once.
  // `on_signal` is called as the drain begins.
  void run(const http::Task& on_signal = [] {});

 private:
  void drain();
  void stop_when_idle();

  http::EventLoop& loop_;
  FrontDoor door_;
  router::Router router_;
  std::optional<Duration> drain_limit_;
  http::Timer idle_check_;
  http::Timer deadline_;
};

}  // namespace estafet
