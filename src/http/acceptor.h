#pragma once

#include <functional>
#include <memory>

#include "base/endpoint.h"
#include "http/event_loop.h"
#include "http/socket.h"

namespace estafet::http {

// Listens on every address of a host. No callback runs after close() or destruction.
class Acceptor {
 public:
  // Throws an Error that names the address.
  Acceptor(EventLoop& loop, const Endpoint& endpoint);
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
