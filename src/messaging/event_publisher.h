#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "cache/block_event.h"
#include "messaging/socket.h"

namespace estafet::messaging {

struct PublisherOptions {
  Endpoint endpoint;
  bool binds = true;  // or else connects
  std::optional<Endpoint> replay;
  std::string topic;
  int kept_batches = 10000;     // for replay
  int socket_batches = 100000;  // that wait for one subscriber; this and the next are 0 for no limit
  int queued_batches = 100000;  // that wait to be encoded
  int rank = 0;
};

// Publishes one engine's KV events, and replays the latest to whoever asks.
class EventPublisher {
 public:
  // Throws kUnavailable.
  explicit EventPublisher(PublisherOptions options);

  // Each is 0 unless it is bound here.
  int port() const { return port_; }
  int replay_port() const { return replay_port_; }

  // Never waits. A batch that finds the queue full is dropped, and its number is left out.
  void publish(std::vector<BlockEvent> events);

 private:
  struct Queued {
    int64_t number = 0;
    double unix_time = 0;
    std::vector<BlockEvent> events;
  };

  std::optional<Queued> take(const std::stop_token& stop);
  void send_batches(const std::stop_token& stop);
  void serve_replays(Socket& socket, const std::stop_token& stop);

  PublisherOptions options_;
  Socket socket_;
  std::optional<Socket> replay_socket_;
  int port_ = 0;
  int replay_port_ = 0;

  std::mutex queue_mutex_;
  std::condition_variable_any queued_;
  std::deque<Queued> queue_;
  int64_t next_number_ = 0;

  std::mutex kept_mutex_;
  std::deque<std::pair<int64_t, std::string>> kept_;

  std::jthread sender_;
  std::jthread replayer_;
};

}  // namespace estafet::messaging
