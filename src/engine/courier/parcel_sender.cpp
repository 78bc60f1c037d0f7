#include "engine/courier/parcel_sender.h"

#include <algorithm>
#include <utility>

namespace estafet {
namespace {

constexpr size_t kMaxFlows = 65536;

}  // namespace

void ParcelSender::obey(GrantOrder order, Time now) {
  newest_grant_ = std::max(newest_grant_, order.grant);
  grants_[order.grant] = std::move(order);
  flows_.remove_if([&](Flow& flow) { return !flow.progress && !open(flow, now); });
}

// The engine tells the reader why.
void ParcelSender::obey(const RevokeOrder& order, Time /*now*/) {
  grants_.erase(order.grant);
  flows_.remove_if([&](const Flow& flow) { return flow.read.grant == order.grant; });
  reports_.emplace_back(Revoked{order.grant});
}

void ParcelSender::on_read(LinkId link, wire::Read read, Time now) {
  if (flows_.size() >= kMaxFlows) {
    transport_.send(link, wire::encode(wire::Refuse{.fetch = read.fetch, .reason = "the holder has too many reads"}));
  } else if (!open(flows_.emplace_back(Flow{.link = link, .read = std::move(read)}), now)) {
    flows_.pop_back();
  }
}

void ParcelSender::on_link_down(LinkId link) {
  flows_.remove_if([&](const Flow& flow) { return flow.link == link; });
}

bool ParcelSender::send_parcel(Time now) {
  for (auto flow = flows_.begin(); flow != flows_.end(); ++flow) {
    if (!flow->progress || !transport_.has_room(flow->link)) continue;
    const GrantOrder& grant = grants_.at(flow->read.grant);
    using enum DevicePath::Room;
    const DevicePath::Room room = flow->read.to_device && !grant.staged ? device_path_.room_for(flow->link) : kNever;
    if (room == kSoon) continue;
    const auto preferred_bytes =
        room == kNow ? ParcelBuffers::kBytes / 2 : static_cast<int64_t>(transport_.preferred_payload_bytes());
    TransferProgress& progress = *flow->progress;
    std::vector<Slice> slices =
        progress.next_slices([&](const Part& part) { return grant.settled.rows_of(part); }, preferred_bytes);
    if (slices.empty()) continue;

    const std::vector<CopyRun> runs = plan_packing({&flow->layout, grant.tables}, slices);
    const int64_t bytes = parcel_bytes(flow->layout, slices);
    progress.advance(slices);
    progress.record(runs, now);
    wire::Parcel parcel{flow->read.fetch, std::move(slices), grant.mixed_arithmetic};
    if (room == kNow && bytes > 0 && bytes <= ParcelBuffers::kBytes) {
      parcel.on_device = device_path_.send(flow->link, runs, bytes);
      transport_.send(flow->link, wire::encode(std::move(parcel)));
    } else {
      transport_.send(flow->link, wire::encode(std::move(parcel)), bytes,
                      [&](std::byte* payload) { shard_.copy_out(runs, grant.staged, payload); });
    }
    if (progress.complete()) {
      reports_.emplace_back(progress.statistics());
      flows_.erase(flow);
    }
    return true;
  }
  return false;
}

bool ParcelSender::open(Flow& flow, Time now) {
  const wire::Read& read = flow.read;
  const auto found = grants_.find(read.grant);
  if (found == grants_.end()) return read.grant > newest_grant_;
  const GrantOrder& grant = found->second;
  std::optional<CacheLayout> layout = narrow_layout(shard_.layout_of(grant.staged), read.heads);
  if (!layout || read.key != grant.key || read.tokens.empty() || read.tokens.begin < 0 ||
      read.tokens.end != grant.tokens) {
    transport_.send(flow.link,
                    wire::encode(wire::Refuse{.fetch = read.fetch, .reason = "the read lies outside the lease"}));
    return false;
  }
  flow.layout = std::move(*layout);
  return !flow.progress.emplace(flow.layout, read.tokens, now).complete();
}

}  // namespace estafet
