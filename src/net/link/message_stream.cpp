#include "net/link/message_stream.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "net/transport.h"

namespace estafet::net {
namespace {

// An acknowledgement may cost the peer a wake-up, so one stands for several frames.
constexpr uint32_t kFramesPerAcknowledgement = kWindowFrames / 4;
// Roughly what a queued message takes beside its bytes.
constexpr size_t kQueueEntryBytes = 128;

bool within_limits(size_t header_bytes, size_t payload_bytes) {
  return header_bytes <= Transport::kMaxHeaderBytes && payload_bytes <= Transport::kMaxPayloadBytes;
}

void require_intact(bool condition) {
  if (!condition) fail(ErrorKind::kUnavailable, "a damaged frame arrived");
}

}  // namespace

const char* MessageStream::objection(size_t header_bytes, size_t payload_bytes) const {
  if (!within_limits(header_bytes, payload_bytes)) return "a message is past the transport's size limit";
  if (backlog_bytes_ + backlog_.size() * kQueueEntryBytes > kMaxBacklogBytes) return "the peer has stopped reading";
  return nullptr;
}

void MessageStream::send(std::string_view header, size_t payload_bytes, const std::function<void(std::byte*)>& fill) {
  ESTAFET_CHECK(within_limits(header.size(), payload_bytes));
  const size_t bytes = payload_bytes + header.size();
  Buffer buffer = pool_.take(bytes);
  if (payload_bytes > 0) fill(buffer.get());
  std::ranges::copy(header, reinterpret_cast<char*>(buffer.get() + payload_bytes));
  FrameHead head{.kind = FrameHead::Kind::kData,
                 .payload_bytes = static_cast<uint32_t>(payload_bytes),
                 .header_bytes = static_cast<uint32_t>(header.size())};
  head.checksum = checksum_of(head, buffer.get(), messages_sent_++);
  const std::span<const std::byte> data(buffer.get(), bytes);
  backlog_.push_back({head, data, std::move(buffer)});
  backlog_bytes_ += bytes;
}

void MessageStream::finish() { backlog_.push_back({.head = {.kind = FrameHead::Kind::kGoodbye}}); }

std::optional<Frame> MessageStream::next_frame() {
  std::optional<Frame> frame = next_backlog_frame();
  if (!frame) {
    if (frames_reported_ && frames_received_ - *frames_reported_ < kFramesPerAcknowledgement) return std::nullopt;
    frame.emplace();
  }
  frame->head.acknowledged = frames_received_;
  frames_reported_ = frames_received_;
  return frame;
}

std::optional<Frame> MessageStream::next_backlog_frame() {
  if (backlog_.empty() || frames_sent_ - frames_acknowledged_ >= kWindowFrames) return std::nullopt;
  Frame& rest = backlog_.front();
  Frame frame{rest.head, rest.data.first(std::min(rest.data.size(), frame_bytes_)), rest.owner};
  rest.data = rest.data.subspan(frame.data.size());
  if (rest.data.empty()) backlog_.pop_front();
  backlog_bytes_ -= frame.data.size();
  ++frames_sent_;
  return frame;
}

std::optional<Message> MessageStream::receive(const Frame& frame) {
  const FrameHead& head = frame.head;
  require_intact(head.kind <= FrameHead::Kind::kGoodbye);
  require_intact(head.acknowledged - frames_acknowledged_ <= frames_sent_ - frames_acknowledged_);
  frames_acknowledged_ = head.acknowledged;
  if (head.kind == FrameHead::Kind::kGoodbye) peer_finished_ = true;
  if (head.kind != FrameHead::Kind::kData) return std::nullopt;

  ++frames_received_;
  require_intact(within_limits(head.header_bytes, head.payload_bytes));
  const size_t bytes = size_t{head.payload_bytes} + head.header_bytes;
  const std::byte* message = frame.data.data();
  if (assembly_ || frame.data.size() != bytes) {
    if (!assembly_) {
      assembly_ = pool_.take(bytes);
      assembly_bytes_ = bytes;
      assembled_bytes_ = 0;
    }
    require_intact(bytes == assembly_bytes_ && !frame.data.empty() && frame.data.size() <= bytes - assembled_bytes_);
    std::memcpy(assembly_.get() + assembled_bytes_, frame.data.data(), frame.data.size());
    assembled_bytes_ += frame.data.size();
    if (assembled_bytes_ < bytes) return std::nullopt;
    message = assembly_.get();
  }
  if (checksum_of(head, message, messages_received_++) != head.checksum) {
    fail(ErrorKind::kUnavailable, "a message failed its checksum");
  }
  return Message{{reinterpret_cast<const char*>(message + head.payload_bytes), head.header_bytes},
                 {message, head.payload_bytes},
                 std::exchange(assembly_, nullptr)};
}

// The seed covers what the bytes do not: the link, the message's place in it, and where its header starts.
uint64_t MessageStream::checksum_of(const FrameHead& head, const std::byte* message, uint64_t number) const {
  return checksum(message, size_t{head.payload_bytes} + head.header_bytes,
                  mix64(mix64(key_ + number) + head.payload_bytes));
}

}  // namespace estafet::net
