#include "http/server.h"

#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "http/server_connection.h"
#include "http/socket.h"

namespace estafet::http {
namespace {

std::string without_brackets(const std::string& host) {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

}  // namespace

class Server::Listener {
 public:
  Listener(EventLoop& loop, const ServerOptions& options)
      : context_(std::make_shared<ServerContext>(ServerContext{.loop = loop, .limits = options.limits})),
        host_(without_brackets(options.host)),
        tls_(options.tls),
        acceptor_(options.socket_path.empty() ? Acceptor(loop, Endpoint{host_, options.port})
                                              : Acceptor(loop, options.socket_path)),
        shut_down_timer_(loop) {
    context_->on_refusal = options.on_refusal;
    context_->on_closed = [this](ServerConnection& connection) {
      connections_.erase(&connection);
      finish_shutting_down();
    };
  }

  ~Listener() {
    context_->on_closed = nullptr;
    for (const auto& [key, connection] : connections_) connection->discard();
    context_->handler = nullptr;
    context_->on_refusal = nullptr;
  }

  Endpoint endpoint() const { return {host_, acceptor_.port()}; }

  void start(Handler handler) {
    if (std::exchange(context_->handler, std::move(handler))) return;
    acceptor_.start([this](Socket socket) { admit(std::move(socket)); }, [this] { close_longest_waiting(); });
  }

  void shut_down(Task done) {
    context_->shutting_down = true;
    on_shut_down_ = std::move(done);
    acceptor_.close();
    for (const auto& [key, connection] : connections_) {
      if (connection->is_idle()) connection->close();
    }
    finish_shutting_down();
  }

 private:
  void admit(Socket socket) {
    if (tls_ && !socket.accept_tls(*tls_)) return;
    const int limit = context_->limits.max_connections;
    const bool full = count_of(connections_) >= limit && !close_longest_waiting();
    const auto connection = std::make_shared<ServerConnection>(context_, std::move(socket));
    connections_.emplace(connection.get(), connection);
    connection->start();
    if (full) connection->refuse(503, fmt::format("the server is at its limit of {} connections; try again", limit));
  }

  // A connection that has only just arrived is spared: its request is probably on the way.
  bool close_longest_waiting() {
    ServerConnection* oldest = nullptr;
    Time oldest_since = Clock::now() - std::chrono::milliseconds(500);
    for (const auto& [key, connection] : connections_) {
      const std::optional<Time> since = connection->waiting_since();
      if (!since || *since >= oldest_since) continue;
      oldest = key;
      oldest_since = *since;
    }
    if (oldest != nullptr) oldest->close();
    return oldest != nullptr;
  }

  // Through a timer, so that the callback may destroy the server.
  void finish_shutting_down() {
    if (on_shut_down_ && connections_.empty()) shut_down_timer_.start({}, std::exchange(on_shut_down_, nullptr));
  }

  std::shared_ptr<ServerContext> context_;
  std::string host_;
  std::shared_ptr<TlsServer> tls_;
  Acceptor acceptor_;
  std::unordered_map<ServerConnection*, std::shared_ptr<ServerConnection>> connections_;
  Task on_shut_down_;
  Timer shut_down_timer_;
};

Server::Server(EventLoop& loop, const ServerOptions& options) : listener_(std::make_unique<Listener>(loop, options)) {}

Server::~Server() = default;

Endpoint Server::endpoint() const { return listener_->endpoint(); }

void Server::start(Handler handler) { listener_->start(std::move(handler)); }

void Server::shut_down(Task done) { listener_->shut_down(std::move(done)); }

}  // namespace estafet::http
