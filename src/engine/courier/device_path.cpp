#include "engine/courier/device_path.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"

namespace estafet {
namespace {

// One is packed while the other moves.
constexpr int kPayloadsPerLink = 2;
// Only a peer that ignores kPayloadsPerLink can reach this.
constexpr size_t kMostAwaited = 4096;

}  // namespace

DevicePath::DevicePath(CacheMemory& cache, Transport& transport) : transport_(transport) {
  if (!transport.offers_device_memory()) return;
  try {
    buffers_ = cache.parcel_buffers();
    if (buffers_ == nullptr) return;
    try_out();
    open_ = true;
    log_info("KV can go from GPU to GPU by UCX, which passed the start-up check");
  } catch (const Error& error) {
    close(fmt::format("the start-up check failed: {}", error.what()));
  }
}

DevicePath::Room DevicePath::room_for(LinkId link) const {
  if (!open_ || !transport_.moves_device_memory(link)) return Room::kNever;
  const auto is_its = [&](const BufferUse& use) { return use.link == link && !use.claim.expired(); };
  const int64_t held = std::count_if(uses_.begin(), uses_.begin() + kSending.end, is_its);
  if (held < kPayloadsPerLink && free_buffer(kSending)) return Room::kNow;
  // The readers that have the buffers may be frozen.
  return held > 0 ? Room::kSoon : Room::kNever;
}

wire::DevicePayload DevicePath::send(LinkId link, std::span<const CopyRun> runs, int64_t bytes) {
  const int buffer = free_buffer(kSending).value();
  buffers_->pack(runs, buffer);
  const wire::DevicePayload payload{next_tag_++, bytes, buffers_->checksum(buffer, bytes)};
  transport_.send_from_device(link, payload.tag, buffers_->for_network(buffer, bytes), [held = claim(buffer, link)] {});
  return payload;
}

bool DevicePath::receive(LinkId link, const wire::DevicePayload& payload, Arrival arrival) {
  if (buffers_ == nullptr || !transport_.moves_device_memory(link) || payload.bytes <= 0 ||
      payload.bytes > ParcelBuffers::kBytes || awaited_.size() == kMostAwaited) {
    return false;
  }
  awaited_.push_back({link, payload, std::move(arrival)});
  work();
  return true;
}

bool DevicePath::unpack(std::span<const CopyRun> runs, int buffer, const wire::DevicePayload& payload) {
  buffers_->unpack(runs, buffer);
  return buffers_->checksum(buffer, payload.bytes) == payload.checksum;
}

bool DevicePath::work() {
  for (; !awaited_.empty(); awaited_.pop_front()) {
    const std::optional<int> buffer = free_buffer(kReceiving);
    if (!buffer) return true;
    const Awaited& next = awaited_.front();
    const auto on_arrival = [this, next, held = claim(*buffer, next.link)] {
      const bool intact = buffers_->checksum(*held, next.payload.bytes) == next.payload.checksum;
      if (intact && !std::exchange(proven_, true)) log_info("KV has come from GPU to GPU for the first time");
      if (!intact) close("a parcel failed its checksum");
      next.arrival(intact ? std::optional(*held) : std::nullopt);
    };
    transport_.receive_on_device(next.link, next.payload.tag, buffers_->for_network(*buffer, next.payload.bytes),
                                 on_arrival);
  }
  return false;
}

// The start-up check stays within one process, so the first parcels complete it.
void DevicePath::on_abandoned() {
  if (!proven_) close("its first parcel never came");
}

void DevicePath::try_out() {
  std::vector<std::byte> bytes(size_t{256} << 10U);
  const int64_t size = std::ssize(bytes);
  buffers_->fill(kReceiving.begin, bytes);
  const uint64_t of_zeros = buffers_->checksum(kReceiving.begin, size);
  for (size_t index = 0; index < bytes.size(); ++index) bytes[index] = static_cast<std::byte>(mix64(index));
  buffers_->fill(kSending.begin, bytes);
  const uint64_t sent = buffers_->checksum(kSending.begin, size);
  transport_.try_device_memory(buffers_->for_network(kSending.begin, size),
                               buffers_->for_network(kReceiving.begin, size));
  if (sent == of_zeros || buffers_->checksum(kReceiving.begin, size) != sent) {
    fail(ErrorKind::kInternal, "other bytes arrived than were sent");
  }
}

std::optional<int> DevicePath::free_buffer(Range among) const {
  for (int buffer = among.begin; buffer < among.end; ++buffer) {
    if (uses_.at(buffer).claim.expired()) return buffer;
  }
  return std::nullopt;
}

std::shared_ptr<const int> DevicePath::claim(int buffer, LinkId link) {
  auto held = std::make_shared<const int>(buffer);
  uses_.at(buffer) = {held, link};
  return held;
}

void DevicePath::close(std::string_view reason) {
  if (std::exchange(closed_, true)) return;
  open_ = false;
  log_warning("KV goes through the host's memory, and not from GPU to GPU: {}", reason);
}

}  // namespace estafet
