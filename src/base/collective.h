#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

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

// Every rank's `own`, in their order. It must be plain bytes.
template <typename Value>
std::vector<Value> gather_values(Collective& group, const Value& own) {
  std::vector<Value> values(group.size(), own);
  std::vector<int64_t> edges(values.size() + 1);
  for (size_t rank = 0; rank < edges.size(); ++rank) edges[rank] = static_cast<int64_t>(rank * sizeof(Value));
  group.all_gather(std::as_writable_bytes(std::span(values)), edges);
  return values;
}

// One direction between two stages of a pipeline. Messages keep their order, and both ends know each one's size.
class Pipe {
 public:
  virtual ~Pipe() = default;

  // May wait until the receiver takes it.
  virtual void send(std::span<const std::byte> message) = 0;
  virtual void receive(std::span<std::byte> message) = 0;
};

}  // namespace estafet
