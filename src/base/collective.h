#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace estafet {

// A fixed group of ranks that exchange host memory. Every rank makes the same calls in the same order, from one thread.
// A call returns when this rank's part is done, and throws kUnavailable if the network fails.
class Collective {
 public:
  virtual ~Collective() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Rank r has filled data[edges[r], edges[r + 1]), and gets the rest. A piece may be empty.
  virtual void all_gather(std::span<std::byte> data, std::span<const int64_t> edges) = 0;
  // Piece r of `sent` goes to rank r, and piece r of `received` comes from it.
  virtual void all_to_all(std::span<const std::byte> sent, std::span<const int64_t> sent_edges,
                          std::span<std::byte> received, std::span<const int64_t> received_edges) = 0;
};

// One direction between two stages of a pipeline. Messages keep their order, and both ends know each one's size.
class Pipe {
 public:
  virtual ~Pipe() = default;

  // May wait until the receiver takes it.
  virtual void send(std::span<const std::byte> message) = 0;
  virtual void receive(std::span<std::byte> message) = 0;
};

}  // namespace estafet
