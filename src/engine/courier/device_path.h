#pragma once

#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "backend/cache_memory.h"
#include "net/transport.h"
#include "transfer/messages.h"

namespace estafet {

// Moves parcels between two GPUs without crossing the host. A parcel's header goes as any other message, and names a
// payload that follows by itself. Where the path is not open, or has no buffer to spare, parcels go through the host.
class DevicePath {
 public:
  // Gets the buffer with a payload that has passed its checksum, or else none.
  using Arrival = std::function<void(std::optional<int> buffer)>;

  // Tries the path out, if the transport offers it, and logs the outcome.
  DevicePath(CacheMemory& cache, Transport& transport);

  // Closed for good, once payloads have come damaged or not at all.
  bool is_open() const { return open_; }

  enum class Room : uint8_t { kNow, kSoon, kNever };
  Room room_for(LinkId link) const;
  // Needs Room::kNow. Returns what the parcel's header must say.
  wire::DevicePayload send(LinkId link, std::span<const CopyRun> runs, int64_t bytes);

  // Every announced payload must be taken, or its sender keeps a buffer for it. False if this one cannot be.
  bool receive(LinkId link, const wire::DevicePayload& payload, Arrival arrival);
  // False if a dead link's late write has changed the buffer meanwhile.
  bool unpack(std::span<const CopyRun> runs, int buffer, const wire::DevicePayload& payload);
  // Starts to receive what has waited for a buffer. Returns whether any still waits.
  bool work();
  // A fetch has ended while it waited for payloads.
  void on_abandoned();

 private:
  struct BufferUse {
    std::weak_ptr<const int> claim;  // expires when the transport is done with the buffer
    LinkId link = 0;
  };

  struct Awaited {
    LinkId link = 0;
    wire::DevicePayload payload;
    Arrival arrival;
  };

  // A buffer only sends or only receives, so that two instances that send to each other cannot hold each other up.
  static constexpr Range kSending{0, ParcelBuffers::kCount / 2};
  static constexpr Range kReceiving{kSending.end, ParcelBuffers::kCount};

  void try_out();
  std::optional<int> free_buffer(Range among) const;
  std::shared_ptr<const int> claim(int buffer, LinkId link);
  void close(std::string_view reason);

  Transport& transport_;
  ParcelBuffers* buffers_ = nullptr;
  bool open_ = false;
  bool closed_ = false;
  bool proven_ = false;  // by a payload from another process
  std::array<BufferUse, ParcelBuffers::kCount> uses_;
  std::deque<Awaited> awaited_;
  uint64_t next_tag_ = 0;
};

}  // namespace estafet
