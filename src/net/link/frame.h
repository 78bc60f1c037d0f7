#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace estafet::net {

// Aligned memory that stays valid while anyone holds it.
using Buffer = std::shared_ptr<std::byte>;

// Hands the most recently used buffer out again, while it is still in the processor's cache. It must outlive them.
class BufferPool {
 public:
  explicit BufferPool(size_t buffer_bytes);

  // A request that is far smaller than the pool's buffers, or larger, gets memory of its own.
  Buffer take(size_t bytes);

 private:
  struct Free {
    void operator()(std::byte* memory) const;
  };
  using Memory = std::unique_ptr<std::byte, Free>;

  static Memory allocate(size_t bytes);

  size_t buffer_bytes_;
  std::vector<Memory> spares_;
};

// A sender has at most this many frames of data that the receiver has not acknowledged. That is fewer than a
// shared-memory queue holds, so a stalled peer leaves the sender asleep instead of retrying.
constexpr uint32_t kWindowFrames = 16;

// The most data in one frame. UCX's shared-memory queue counts a frame's bytes, headers included, in 16 bits.
constexpr size_t kSharedMemoryFrameBytes = size_t{63} << 10U;
constexpr size_t kNetworkFrameBytes = size_t{255} << 10U;

struct FrameHead {
  enum class Kind : uint32_t { kAcknowledgement, kData, kGoodbye };

  Kind kind = Kind::kAcknowledgement;
  uint32_t acknowledged = 0;  // how many frames of data the sender has received, modulo 2^32
  // Of the whole message, whose payload comes first and so stays aligned.
  uint32_t payload_bytes = 0;
  uint32_t header_bytes = 0;
  uint64_t checksum = 0;
};

struct Frame {
  FrameHead head;
  std::span<const std::byte> data;
  Buffer owner;  // of the data, unless UCX has received it
};

// On a socket, each frame's data follows one of these.
struct FramePrefix {
  FrameHead head;
  uint64_t data_bytes = 0;
};

// Finds the frames in a stream of bytes, which are written straight to where they will be read. It does no I/O.
class FrameReader {
 public:
  explicit FrameReader(BufferPool& pool) : pool_(pool) {}

  // Where the next bytes go. Never empty.
  std::span<char> room();
  // The frame that so many bytes in room() complete. Throws kUnavailable if it cannot be one.
  std::optional<Frame> on_filled(size_t bytes);

 private:
  BufferPool& pool_;
  FramePrefix prefix_;
  Buffer data_;        // null until the prefix is whole
  size_t filled_ = 0;  // of whichever is arriving
};

}  // namespace estafet::net
