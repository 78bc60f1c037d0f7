#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/endpoint.h"
#include "http/event_loop.h"

namespace estafet::http {

class TlsServer;
struct AcceptedSocket;

// A TCP connection with TCP_NODELAY, or one accepted on a Unix socket, and perhaps TLS. Every callback runs once, from
// the loop, even after close(), and must keep the socket alive until then. One read and one write may be pending.
class Socket {
 public:
  explicit Socket(EventLoop& loop);
  explicit Socket(AcceptedSocket accepted);
  Socket(Socket&& other) noexcept;
  ~Socket();

  // Tries each address of the host. `error` is empty on success.
  void connect(const Endpoint& endpoint, bool tls, std::function<void(const std::string& error)> done);
  // Whether connect() failed for this process's own lack of descriptors or buffers.
  bool lacked_resources() const;
  // Makes an accepted socket speak TLS; the handshake is part of its first read. False if it cannot.
  bool accept_tls(TlsServer& server);
  // `bytes` is empty once the connection has ended, and lasts until the next read.
  void read(std::function<void(std::string_view bytes)> done);
  // `written` is 0 if the connection failed. The bytes must last until then.
  void write_some(std::string_view bytes, std::function<void(size_t written)> done);
  void end_output();
  void close();

  std::string peer_address() const;
  bool peer_is_loopback() const;
  int peer_port() const;
  int own_port() const;
  // Empty unless it is a Unix socket.
  std::optional<uint32_t> peer_user() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Listens on every address of a host, or on a Unix socket. No callback runs after close() or destruction.
class Acceptor {
 public:
  // Throws an Error that names the address.
  Acceptor(EventLoop& loop, const Endpoint& endpoint);
  // Replaces a socket file that nothing listens on, but no other file. close() removes it.
  Acceptor(EventLoop& loop, const std::string& socket_path);
  ~Acceptor();

  int port() const;
  // If accepting fails, it calls `on_exhausted`, which may free a descriptor, and tries again a moment later.
  void start(std::function<void(Socket)> on_connection, Task on_exhausted);
  void close();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace estafet::http
