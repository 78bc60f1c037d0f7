#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "net/link/frame.h"

namespace estafet::net {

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
