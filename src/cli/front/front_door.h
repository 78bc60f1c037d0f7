#pragma once

#include <optional>
#include <span>
#include <string>

#include "cli/flags/flags.h"
#include "cli/front/status_log.h"
#include "http/guard.h"
#include "http/server.h"
#include "telemetry/request_observer.h"

namespace estafet {

// The HTTP side of `serve`, `router` and `up`: --host, --port and front_flags().
class FrontDoor {
 public:
  // Checks the flags, loads the certificate and binds the port. Throws Error. See GuardOptions for `onward_key`.
  FrontDoor(http::EventLoop& loop, const Flags& flags, const std::string& onward_key = {},
            telemetry::Front front = telemetry::Front::kInstance);

  // Starts to serve `routes`, and to log their status.
  void open(const http::Handler& routes, std::span<const StatusColumn> status);

  http::Server& server() { return server_; }
  std::string url() const;
  bool has_several_keys() const { return guard_.api_keys.size() > 1; }

 private:
  http::EventLoop& loop_;
  bool describes_routes_;
  std::optional<Duration> status_interval_;
  telemetry::Front front_;
  std::shared_ptr<telemetry::RequestObserver> observer_;
  http::ServerOptions options_;
  http::Server server_;
  http::GuardOptions guard_;
  std::optional<StatusLog> status_log_;
};

// Calls `drain` at the first SIGTERM or SIGINT. A second one exits at once.
void on_stop_signal(http::EventLoop& loop, http::Task drain);

// --shutdown-timeout.
std::optional<Duration> read_drain_limit(const Flags& flags);

}  // namespace estafet
