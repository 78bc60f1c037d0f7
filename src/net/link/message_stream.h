#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "net/link/frame.h"

namespace estafet::net {

struct Message {
  std::string_view header;
  std::span<const std::byte> payload;
  Buffer owner;  // empty if the views point into the frame that it came in
};

// One link's messages as frames, in both directions: cutting, checksums and flow control, with no I/O.
// Its first frame is an acknowledgement of nothing, which tells the peer that the data plane works.
class MessageStream {
 public:
  static constexpr size_t kMaxBacklogBytes = size_t{256} << 20U;

  // `key` is the link's own, so that no other link's message passes its checksum.
  MessageStream(BufferPool& pool, uint64_t key, size_t frame_bytes)
      : pool_(pool), key_(key), frame_bytes_(frame_bytes) {}

  // Why a message cannot be sent, or null.
  const char* objection(size_t header_bytes, size_t payload_bytes) const;
  void send(std::string_view header, size_t payload_bytes, const std::function<void(std::byte*)>& fill);
  // Follows the messages already sent with a goodbye.
  void finish();
  bool has_room() const { return backlog_.empty() && frames_sent_ - frames_acknowledged_ < kWindowFrames; }
  // The next frame that may leave now.
  std::optional<Frame> next_frame();

  // The message that `frame` completes. Throws kUnavailable if it is damaged.
  std::optional<Message> receive(const Frame& frame);
  bool peer_finished() const { return peer_finished_; }

 private:
  std::optional<Frame> next_backlog_frame();
  uint64_t checksum_of(const FrameHead& head, const std::byte* message, uint64_t number) const;

  BufferPool& pool_;
  uint64_t key_;
  size_t frame_bytes_;

  std::deque<Frame> backlog_;  // whole messages; the first may have lost its start to frames
  size_t backlog_bytes_ = 0;
  uint64_t messages_sent_ = 0;
  uint32_t frames_sent_ = 0;
  uint32_t frames_acknowledged_ = 0;

  Buffer assembly_;
  size_t assembly_bytes_ = 0;
  size_t assembled_bytes_ = 0;
  uint64_t messages_received_ = 0;
  uint32_t frames_received_ = 0;
  std::optional<uint32_t> frames_reported_;
  bool peer_finished_ = false;
};

}  // namespace estafet::net
