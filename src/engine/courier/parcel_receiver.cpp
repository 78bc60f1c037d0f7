#include "engine/courier/parcel_receiver.h"

#include <algorithm>
#include <utility>

#include "transfer/pairing.h"

namespace estafet {

void ParcelReceiver::obey(FetchOrder order, Time now) {
  const auto entry = fetches_.emplace(order.fetch, Fetch{order.tokens, std::move(order.tables)}).first;
  std::list<Flow>& flows = entry->second.flows;
  const std::vector<Slice> unrouted = unrouted_slices(shard_.layout(), order.routes.at(rank_), order.tokens);
  if (!unrouted.empty()) shard_.cache().zero(plan_blanking({&shard_.layout(), entry->second.tables}, unrouted));
  for (Route& route : order.routes.at(rank_)) {
    Flow& flow = flows.emplace_back(Flow{.layout = narrow_layout(shard_.layout(), route.heads).value()});
    if (flow.progress.emplace(flow.layout, order.tokens, now).complete()) {
      flows.pop_back();
      continue;
    }
    flow.link = order.shared_link != 0 ? order.shared_link : link_to(route.source, now);
    send_read(flow.link,
              {order.fetch, order.grant, order.key, order.tokens, std::move(route.heads), device_path_.is_open()});
  }
  finish_if_complete(entry);
}

void ParcelReceiver::obey(const CancelOrder& order, Time /*now*/) {
  if (const auto entry = fetches_.find(order.fetch); entry != fetches_.end()) give_up(entry, "it was cancelled");
}

void ParcelReceiver::on_link_up(LinkId link) {
  const auto source = links_.find(link);
  if (source == links_.end()) return;
  source->second.up = true;
  for (const std::string& read : std::exchange(source->second.unsent, {})) transport_.send(link, read);
}

void ParcelReceiver::on_link_down(LinkId link, const std::string& reason) {
  const auto source = links_.extract(link);
  const bool was_up = !source || source.mapped().up;
  for (auto next = fetches_.begin(); next != fetches_.end();) {
    if (const auto entry = next++; uses(entry->second, link)) give_up(entry, reason, was_up);
  }
}

void ParcelReceiver::on_parcel(LinkId link, const wire::Parcel& parcel, std::span<const std::byte> payload, Time now) {
  const auto drop_payload = [&] {
    if (parcel.on_device) device_path_.receive(link, *parcel.on_device, [](std::optional<int> /*buffer*/) {});
  };
  const auto entry = fetches_.find(parcel.fetch);
  if (entry == fetches_.end() || !uses(entry->second, link)) {
    drop_payload();
    return;
  }
  Fetch& fetch = entry->second;
  const auto flow = std::ranges::find(fetch.flows, link, &Flow::link);
  if (!flow->progress->advance(parcel.slices) ||
      parcel_bytes(flow->layout, parcel.slices) != (parcel.on_device ? parcel.on_device->bytes : std::ssize(payload))) {
    drop_payload();
    give_up(entry, "the holder sent rows that were not asked for");
    return;
  }
  const std::vector<CopyRun> runs = plan_unpacking({&flow->layout, fetch.tables}, parcel.slices);
  if (const std::optional<wire::DevicePayload>& announced = parcel.on_device) {
    const auto arrival = [this, id = parcel.fetch, link, announced = *announced, runs](std::optional<int> buffer) {
      on_device_payload(id, link, announced, runs, buffer);
    };
    if (!device_path_.receive(link, *announced, arrival)) {
      give_up(entry, "the holder sent a parcel by a way that was not offered");
      return;
    }
    ++flow->awaited_payloads;
  } else {
    shard_.cache().copy_from_host(runs, payload.data());
  }
  fetch.mixed_arithmetic |= parcel.mixed_arithmetic;
  flow->progress->record(runs, now);
  finish_if_complete(entry, flow);
}

void ParcelReceiver::on_device_payload(wire::FetchId id, LinkId link, const wire::DevicePayload& payload,
                                       std::span<const CopyRun> runs, std::optional<int> buffer) {
  const auto entry = fetches_.find(id);
  if (entry == fetches_.end()) return;
  const auto flow = std::ranges::find(entry->second.flows, link, &Flow::link);
  --flow->awaited_payloads;
  if (!buffer || !device_path_.unpack(runs, *buffer, payload)) {
    give_up(entry, "a parcel failed its checksum on the GPU", /*lost_link=*/true);
    return;
  }
  finish_if_complete(entry, flow);
}

void ParcelReceiver::on_refusal(LinkId link, const wire::Refuse& refusal) {
  const auto entry = fetches_.find(refusal.fetch);
  if (entry != fetches_.end() && uses(entry->second, link)) give_up(entry, refusal.reason);
}

void ParcelReceiver::close_idle_links(Time since) {
  std::erase_if(links_, [&](const auto& entry) {
    const auto needs_it = [&](const auto& fetch) { return uses(fetch.second, entry.first); };
    if (entry.second.last_used >= since || std::ranges::any_of(fetches_, needs_it)) return false;
    transport_.close(entry.first);
    return true;
  });
}

LinkId ParcelReceiver::link_to(const Endpoint& endpoint, Time now) {
  for (auto& [link, source] : links_) {
    if (source.endpoint != endpoint) continue;
    source.last_used = now;
    return link;
  }
  links_[next_link_] = {.endpoint = endpoint, .last_used = now};
  transport_.connect(next_link_, endpoint);
  return next_link_++;
}

void ParcelReceiver::send_read(LinkId link, wire::Read read) {
  std::string header = wire::encode(std::move(read));
  if (const auto source = links_.find(link); source != links_.end() && !source->second.up) {
    source->second.unsent.push_back(std::move(header));
  } else {
    transport_.send(link, header);
  }
}

bool ParcelReceiver::uses(const Fetch& fetch, LinkId link) {
  return std::ranges::find(fetch.flows, link, &Flow::link) != fetch.flows.end();
}

void ParcelReceiver::finish_if_complete(Fetches::iterator entry, std::list<Flow>::iterator flow) {
  if (!flow->progress->complete() || flow->awaited_payloads > 0) return;
  entry->second.statistics.add(flow->progress->statistics());
  entry->second.flows.erase(flow);
  finish_if_complete(entry);
}

void ParcelReceiver::finish_if_complete(Fetches::iterator entry) {
  const Fetch& fetch = entry->second;
  if (!fetch.flows.empty()) return;
  const CacheLayout& layout = shard_.layout();
  shard_.cache().zero(plan_zeroing({&layout, fetch.tables}, missing_slices(layout, fetch.tokens)));
  reports_.emplace_back(
      FetchEnded{.fetch = entry->first, .statistics = fetch.statistics, .mixed_arithmetic = fetch.mixed_arithmetic});
  fetches_.erase(entry);
}

void ParcelReceiver::give_up(Fetches::iterator entry, const std::string& reason, bool lost_link) {
  if (std::ranges::any_of(entry->second.flows, &Flow::awaited_payloads)) device_path_.on_abandoned();
  // A peer chooses the reason, and an empty one would read as success.
  const std::string failure = reason.empty() ? "the holder gave no reason" : reason;
  reports_.emplace_back(FetchEnded{.fetch = entry->first, .failure = failure, .lost_link = lost_link});
  fetches_.erase(entry);
}

}  // namespace estafet
