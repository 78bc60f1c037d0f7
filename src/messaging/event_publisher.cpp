#include "messaging/event_publisher.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <utility>

#include "messaging/event_wire.h"

namespace estafet::messaging {
namespace {

// Peers send only a topic or a number.
constexpr size_t kMaxSubscriptionBytes = 4096;

}  // namespace

EventPublisher::EventPublisher(PublisherOptions options)
    : options_(std::move(options)), socket_(SocketKind::kPublisher, kMaxSubscriptionBytes) {
  socket_.limit_queues(options_.socket_batches);
  if (options_.binds) {
    port_ = socket_.bind(options_.endpoint);
  } else {
    socket_.connect(options_.endpoint);
  }
  if (options_.replay) {
    Socket& socket = replay_socket_.emplace(SocketKind::kRouter, kMaxSubscriptionBytes);
    // Room for two replays, since ZeroMQ reports a queue's room only once half of it has been read.
    socket.limit_queues(static_cast<int>(std::min<int64_t>(2 * (int64_t{options_.kept_batches} + 1), INT_MAX)));
    replay_port_ = socket.bind(*options_.replay);
    replayer_ = std::jthread([this, &socket](const std::stop_token& stop) { serve_replays(socket, stop); });
  }
  sender_ = std::jthread([this](const std::stop_token& stop) { send_batches(stop); });
}

void EventPublisher::publish(std::vector<BlockEvent> events) {
  const std::scoped_lock lock(queue_mutex_);
  const int64_t number = next_number_++;
  if (options_.queued_batches > 0 && count_of(queue_) >= options_.queued_batches) return;
  queue_.push_back({number, to_seconds(std::chrono::system_clock::now().time_since_epoch()), std::move(events)});
  queued_.notify_one();
}

std::optional<EventPublisher::Queued> EventPublisher::take(const std::stop_token& stop) {
  std::unique_lock lock(queue_mutex_);
  if (!queued_.wait(lock, stop, [this] { return !queue_.empty(); })) return std::nullopt;
  Queued batch = std::move(queue_.front());
  queue_.pop_front();
  return batch;
}

// A batch is kept first, so whoever hears it can have those before it replayed.
void EventPublisher::send_batches(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "estafet-events");
  while (const std::optional<Queued> batch = take(stop)) {
    std::string payload = encode_events(batch->events, batch->unix_time, options_.rank);
    if (options_.replay) {
      const std::scoped_lock lock(kept_mutex_);
      kept_.emplace_back(batch->number, payload);
      if (count_of(kept_) > options_.kept_batches) kept_.pop_front();
    }
    socket_.send({options_.topic, encode_batch_number(batch->number), std::move(payload)});
  }
}

void EventPublisher::serve_replays(Socket& socket, const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "estafet-replay");
  const std::stop_callback interrupt(stop, [&socket] { socket.interrupt(); });
  while (!stop.stop_requested()) {
    const std::optional<Frames> request = socket.receive(std::chrono::hours(1));
    const std::optional<int64_t> first = request ? decode_batch_number(request->back()) : std::nullopt;
    if (!request || !first) continue;
    const std::string& client = request->front();
    const std::scoped_lock lock(kept_mutex_);
    for (const auto& [number, payload] : kept_) {
      if (number >= *first) socket.send({client, "", options_.topic, encode_batch_number(number), payload});
    }
    socket.send({client, "", "", encode_batch_number(kEndOfReplay), ""});
  }
}

}  // namespace estafet::messaging
