#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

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

  // Calls `load`, and meanwhile runs the loop on another thread: /health and /ping answer 503, and other requests wait
  // for open(). So `load` must give the loop no work of its own.
  void answer_while(const http::Task& load);

  // Starts to serve `routes`, and to log their status.
  void open(const http::Handler& routes, std::span<const StatusColumn> status);

  http::Server& server() { return server_; }
  // Or "unix:PATH".
  std::string url() const;
  bool has_several_keys() const { return guard_.api_keys.size() > 1; }

 private:
  void hold(http::Request request, http::ReplyPtr reply);
  // Of those held and all later ones.
  void take_requests(const http::Handler& handler);

  http::EventLoop& loop_;
  std::string root_path_;
  bool describes_routes_;
  std::optional<Duration> status_interval_;
  telemetry::Front front_;
  std::shared_ptr<telemetry::RequestObserver> observer_;
  http::ServerOptions options_;
  http::Server server_;
  http::GuardOptions guard_;
  std::optional<StatusLog> status_log_;
  std::vector<std::pair<http::Request, http::ReplyPtr>> held_;
};

// Calls `drain` at the first SIGTERM or SIGINT. A second one exits at once.
void on_stop_signal(http::EventLoop& loop, http::Task drain);

// --shutdown-timeout.
std::optional<Duration> read_drain_limit(const Flags& flags);

}  // namespace estafet
