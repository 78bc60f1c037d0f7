#pragma once

#include <functional>
#include <optional>
#include <stop_token>
#include <thread>
#include <vector>

#include "cache/block_event.h"
#include "messaging/socket.h"

namespace estafet::messaging {

struct EventSource {
  Endpoint endpoint;
  int replay_port = 0;  // 0 for none
};

struct EventBatch {
  // Batches before this one are lost for good, so nothing that was heard earlier can be trusted.
  bool after_gap = false;
  std::vector<BlockEvent> events;
};

// Follows one publisher from its first batch, and has what it missed replayed where it can.
class EventSubscriber {
 public:
  // `deliver` is called on a thread of this object's.
  EventSubscriber(const EventSource& source, std::function<void(EventBatch)> deliver);

 private:
  void follow(const std::stop_token& stop);
  // False unless the publisher answered in full.
  bool replay();
  void accept(int64_t number, const std::string& payload);

  std::function<void(EventBatch)> deliver_;
  Socket socket_;
  std::optional<Socket> replay_socket_;
  int64_t expected_ = 0;
  std::jthread thread_;
};

}  // namespace estafet::messaging
