#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "base/endpoint.h"
#include "base/types.h"
#include "http/event_loop.h"
#include "http/handler.h"
#include "http/message.h"

namespace estafet::http {

class TlsServer;

struct ServerLimits {
  size_t max_header_bytes = size_t{64} << 10U;  // 431 past it
  size_t max_body_bytes = size_t{32} << 20U;    // 413 past it
  // All the bodies that are still arriving, together. 503 past it.
  size_t max_buffered_body_bytes = size_t{512} << 20U;
  // Past it the connection that has waited longest for a request is closed, or failing that the new one gets 503.
  int max_connections = 8192;
  // Between requests. Longer than clients keep a connection, so that they are the ones to close it.
  Duration idle_timeout = std::chrono::seconds(120);
  // For a whole header, and then for each 64 KiB of a body. 408 past it.
  Duration read_timeout = std::chrono::seconds(30);
  // A client that takes nothing for this long, or whose stream falls this far behind, is dropped.
  Duration write_timeout = std::chrono::seconds(60);
  size_t max_queued_bytes = size_t{64} << 20U;
};

struct ServerOptions {
  // An IPv4 or IPv6 address, or a name, all of whose addresses are bound.
  std::string host = "127.0.0.1";
  // 0 picks a free one.
  int port = 8000;
  // If it is not empty, a Unix socket to listen on in place of the host and the port.
  std::string socket_path;
  ServerLimits limits;
  // Null for plain HTTP.
  std::shared_ptr<TlsServer> tls;
  // Told of each request that is refused before a handler sees it, with as much of its head as has come.
  std::function<void(const Request&, const Response&)> on_refusal;
};

class Server {
 public:
  // Binds at once, so that a taken port is reported before a model loads; throws Error. Connections wait until start().
  Server(EventLoop& loop, const ServerOptions& options);
  // Closes every connection, without calling on_client_gone.
  ~Server();

  // With the port that was really bound.
  Endpoint endpoint() const;

  // A second call replaces the handler.
  void start(Handler handler);

  // Stops listening and closes idle connections. Calls `done` once every open reply has ended and been sent.
  void shut_down(Task done);

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace estafet::http
