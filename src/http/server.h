#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/endpoint.h"
#include "base/types.h"
#include "http/event_loop.h"
#include "http/message.h"

namespace estafet::http {

class TlsServer;
struct RequestRecord;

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

// The answer to one request: either send(), or begin_stream(), any number of write() and end(). Use it on the loop's
// thread, at once or later. Once it is not open, writing does nothing. Dropping it while open answers 500, or cuts
// the stream.
class Reply {
 public:
  virtual ~Reply() = default;

  virtual void send(Response response) = 0;

  virtual void begin_stream(int status, std::string_view content_type, const Headers& headers) = 0;
  // What is written in one turn of the loop leaves in one packet.
  virtual void write(std::string_view bytes) = 0;
  virtual void end() = 0;
  // Closes the connection, so that the client can tell that the reply is incomplete.
  virtual void abort() = 0;

  // Called at most once, from the loop and never from inside a call on this object, if the client leaves or is dropped
  // before the reply ends, even if that has already happened. Released when the reply ends, so it may own whatever
  // owns the reply.
  virtual void on_client_gone(Task callback) = 0;

  // False once the reply has ended or the client has gone.
  virtual bool is_open() const = 0;
  virtual bool is_streaming() const = 0;

  // For a handler to fill in before the reply ends. Never null: a reply that is not logged gives a new one each time.
  virtual std::shared_ptr<RequestRecord> record() const;

  // Server-sent events.
  void begin_events(const Headers& headers = {});
  void write_event(std::string_view data);
};

using ReplyPtr = std::shared_ptr<Reply>;

// An exception that it throws is answered with error_response().
using Handler = std::function<void(Request request, ReplyPtr reply)>;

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
