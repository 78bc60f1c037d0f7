#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/endpoint.h"
#include "http/event_loop.h"
#include "http/socket.h"

namespace estafet::http {

// Listens on every address of a host, or on a Unix socket. No callback runs after close() or destruction.
class Acceptor {
 public:
  // Throws an Error that names the address.
  Acceptor(EventLoop& loop, const Endpoint& endpoint);
  // Takes the place of a socket that nothing listens on, and of no other file. close() removes it.
  Acceptor(EventLoop& loop, const std::string& socket_path);
  ~Acceptor();

  int port() const;
  // After `on_exhausted`, which may free a descriptor, accepting resumes in a moment.
  void start(std::function<void(Socket)> on_connection, Task on_exhausted);
  void close();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace estafet::http
