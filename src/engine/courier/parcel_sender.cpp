#include "engine/courier/parcel_sender.h"

#include <algorithm>
#include <utility>

namespace estafet {
namespace {

constexpr size_t kMaxStreams = 65536;

}  // namespace

void ParcelSender::obey(GrantOrder order, Time now) {
  newest_grant_ = std::max(newest_grant_, order.grant);
  grants_[order.grant] = std::move(order);
  streams_.remove_if([&](Stream& stream) { return !stream.progress && !open(stream, now); });
}

// The engine tells the reader why.
void ParcelSender::obey(const RevokeOrder& order, Time /*now*/) {
  grants_.erase(order.grant);
  streams_.remove_if([&](const Stream& stream) { return stream.read.grant == order.grant; });
  reports_.emplace_back(Revoked{order.grant});
}

void ParcelSender::on_read(LinkId link, wire::Read read, Time now) {
  if (streams_.size() >= kMaxStreams) {
    transport_.send(link, wire::encode(wire::Refuse{.fetch = read.fetch, .reason = "the holder has too many reads"}));
  } else if (!open(streams_.emplace_back(Stream{.link = link, .read = std::move(read)}), now)) {
    streams_.pop_back();
  }
}

void ParcelSender::on_link_down(LinkId link) {
  streams_.remove_if([&](const Stream& stream) { return stream.link == link; });
}

bool ParcelSender::send_parcel(Time now) {
  for (auto stream = streams_.begin(); stream != streams_.end(); ++stream) {
    if (!stream->progress || !transport_.has_room(stream->link)) continue;
    const GrantOrder& grant = grants_.at(stream->read.grant);
    using enum DevicePath::Room;
    const DevicePath::Room room =
        stream->read.to_device && !grant.staged ? device_path_.room_for(stream->link) : kNever;
    if (room == kSoon) continue;
    const auto preferred_bytes =
        room == kNow ? ParcelBuffers::kBytes / 2 : static_cast<int64_t>(transport_.preferred_payload_bytes());
    TransferProgress& progress = *stream->progress;
    std::vector<Slice> slices =
        progress.next_slices([&](const Part& part) { return grant.settled.rows_of(part); }, preferred_bytes);
    if (slices.empty()) continue;

    const std::vector<CopyRun> runs = plan_packing({&stream->layout, grant.tables}, slices);
    const int64_t bytes = parcel_bytes(stream->layout, slices);
    progress.advance(slices);
    progress.record(runs, now);
    wire::Parcel parcel{stream->read.fetch, std::move(slices), grant.mixed_arithmetic};
    if (room == kNow && bytes > 0 && bytes <= ParcelBuffers::kBytes) {
      parcel.on_device = device_path_.send(stream->link, runs, bytes);
      transport_.send(stream->link, wire::encode(std::move(parcel)));
    } else {
      transport_.send(stream->link, wire::encode(std::move(parcel)), bytes,
                      [&](std::byte* payload) { shard_.copy_out(runs, grant.staged, payload); });
    }
    if (progress.complete()) {
      reports_.emplace_back(progress.statistics());
      streams_.erase(stream);
    }
    return true;
  }
  return false;
}

bool ParcelSender::open(Stream& stream, Time now) {
  const wire::Read& read = stream.read;
  const auto found = grants_.find(read.grant);
  if (found == grants_.end()) return read.grant > newest_grant_;
  const GrantOrder& grant = found->second;
  std::optional<CacheLayout> layout = narrow_layout(shard_.layout_of(grant.staged), read.heads);
  if (!layout || read.key != grant.key || read.tokens.empty() || read.tokens.begin < 0 ||
      read.tokens.end != grant.tokens) {
    transport_.send(stream.link,
                    wire::encode(wire::Refuse{.fetch = read.fetch, .reason = "the read lies outside the lease"}));
    return false;
  }
  stream.layout = std::move(*layout);
  return !stream.progress.emplace(stream.layout, read.tokens, now).complete();
}

}  // namespace estafet
