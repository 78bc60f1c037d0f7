#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/endpoint.h"
#include "base/types.h"

namespace estafet::messaging {

enum class SocketKind : uint8_t { kDealer, kRouter, kPublisher, kSubscriber };

using Frames = std::vector<std::string>;

// A ZeroMQ socket over TCP. One thread at a time uses it, and only interrupt() may come from another.
class Socket {
 public:
  // A peer that sends a frame of more than `max_frame_bytes` is disconnected.
  Socket(SocketKind kind, size_t max_frame_bytes);

  // The most messages that wait for one peer, or from one; 0 for no limit. It applies to later connections.
  void limit_queues(int messages);

  // The host is an address in numbers. Returns the port, which is a free one if 0 was asked for. Throws kUnavailable.
  int bind(const Endpoint& endpoint);
  // Returns at once. The connection is made, and made again, whenever the peer listens.
  void connect(const Endpoint& endpoint);

  // Never waits, and keeps nothing for a peer that is not connected. False if the message was dropped.
  bool send(const Frames& frames);
  // Empty if nothing came within `timeout`, and at once after interrupt().
  std::optional<Frames> receive(Duration timeout);
  // For good: the socket neither sends nor receives again.
  void interrupt();

 private:
  using Handle = std::unique_ptr<void, int (*)(void*)>;

  void set_option(int name, int value);
  std::string address_of(const Endpoint& endpoint);

  Handle context_;
  Handle socket_;
};

}  // namespace estafet::messaging
