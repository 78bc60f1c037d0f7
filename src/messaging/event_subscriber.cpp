#include "messaging/event_subscriber.h"

#include <pthread.h>

#include <chrono>
#include <limits>
#include <utility>

#include "base/error.h"
#include "messaging/event_wire.h"

namespace estafet::messaging {
namespace {

constexpr size_t kMaxEventBatchBytes = size_t{32} << 20U;
constexpr Duration kReplayTimeout = std::chrono::seconds(2);
constexpr Duration kFirstReplayInterval = std::chrono::milliseconds(100);
// A subscriber misses what is published while it connects, and only a later batch would show that.
constexpr Duration kQuietReplayInterval = std::chrono::seconds(2);

std::optional<int64_t> batch_number_in(const Frames& frames) {
  return frames.size() < 2 ? std::nullopt : decode_batch_number(frames[frames.size() - 2]);
}

}  // namespace

EventSubscriber::EventSubscriber(const EventSource& source, std::function<void(EventBatch)> deliver)
    : deliver_(std::move(deliver)), socket_(SocketKind::kSubscriber, kMaxEventBatchBytes) {
  socket_.connect(source.endpoint);
  if (source.replay_port != 0) {
    replay_socket_.emplace(SocketKind::kDealer, kMaxEventBatchBytes)
        .connect({source.endpoint.host, source.replay_port});
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { follow(stop); });
}

void EventSubscriber::follow(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "estafet-events");
  const std::stop_callback interrupt(stop, [this] {
    socket_.interrupt();
    if (replay_socket_) replay_socket_->interrupt();
  });
  bool replayed = !replay_socket_;
  int64_t last_heard = -1;
  while (!stop.stop_requested()) {
    const std::optional<Frames> frames = socket_.receive(replayed ? kQuietReplayInterval : kFirstReplayInterval);
    const std::optional<int64_t> number = frames ? batch_number_in(*frames) : std::nullopt;
    if (!frames || !number) {
      replayed = replay() || replayed;
      continue;
    }
    // The publisher has restarted.
    if (*number <= std::exchange(last_heard, *number)) {
      expected_ = 0;
      deliver_({.events = {{.kind = BlockEvent::Kind::kCleared}}});
    }
    if (*number > expected_) replay();
    accept(*number, frames->back());
  }
}

bool EventSubscriber::replay() {
  if (!replay_socket_ || !replay_socket_->send({"", encode_batch_number(expected_)})) return false;
  while (const std::optional<Frames> frames = replay_socket_->receive(kReplayTimeout)) {
    const std::optional<int64_t> number = batch_number_in(*frames);
    if (!number || *number == kEndOfReplay) return number.has_value();
    accept(*number, frames->back());
  }
  return false;
}

void EventSubscriber::accept(int64_t number, const std::string& payload) {
  if (number < expected_ || number == std::numeric_limits<int64_t>::max()) return;
  EventBatch batch{.after_gap = std::exchange(expected_, number + 1) != number};
  try {
    batch.events = decode_events(payload);
  } catch (const Error&) {
    batch.after_gap = true;
  }
  deliver_(std::move(batch));
}

}  // namespace estafet::messaging
