#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "net/link/buffer_pool.h"

namespace estafet::net {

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

}  // namespace estafet::net
