#pragma once

#include <list>
#include <memory>
#include <stop_token>
#include <string>
#include <thread>

#include "base/endpoint.h"
#include "http/event_loop.h"
#include "http/url.h"
#include "messaging/socket.h"
#include "router/fleet/instance.h"

namespace estafet::router {

struct Context;

// Adds the instances that register over ZeroMQ, and removes those of them that fall silent.
class Discovery {
 public:
  // The host is an address in numbers. Throws kUnavailable.
  Discovery(Context& context, const Endpoint& address);

  int port() const { return port_; }

 private:
  struct Member {
    Member(http::EventLoop& loop, InstancePtr added) : instance(std::move(added)), silence(loop) {}

    InstancePtr instance;
    http::Timer silence;
  };

  void listen(const std::stop_token& stop);
  void on_message(const std::string& bytes);
  void on_registration(const http::Url& url, Role role, bool writes);
  void drop(std::list<Member>::iterator member);

  Context& context_;
  std::list<Member> members_;
  std::string last_complaint_;
  // Messages may still be queued on the loop when this ends.
  std::shared_ptr<Discovery*> self_ = std::make_shared<Discovery*>(this);
  messaging::Socket socket_;
  int port_;
  std::jthread listener_;
};

}  // namespace estafet::router
