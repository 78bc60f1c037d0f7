#include "engine/instance.h"

#include <utility>

namespace estafet {

Instance::Instance(Model& model, const EngineOptions& options, EngineObserver& observer,
                   std::unique_ptr<Transport> transport, TimeSource now, Drafter* drafter)
    : Instance(std::make_unique<Shard>(model, options.geometry, staging_geometry_of(options), drafter), options,
               observer, std::move(transport), std::move(now)) {}

Instance::Instance(std::unique_ptr<Shard> shard, const EngineOptions& options, EngineObserver& observer,
                   std::unique_ptr<Transport> transport, TimeSource now)
    : InstanceBase(shard->layout(), options, observer, std::move(transport), std::move(now)), shard_(std::move(shard)) {
  if (options.transfer) courier_.emplace(*shard_, 0, *this->transport(), options.transfer->idle_link_duration);
}

void Instance::run(const Step& step) {
  const Time start = now();
  std::vector<Time> layer_ends;
  std::vector<EntryResult> results = shard_->run(step, [&](int layer) {
    layer_ends.push_back(now());
    return on_layer_computed(step, layer);
  });
  finish_step(step, std::move(results), start, now(), layer_ends);
}

void Instance::give_order(CourierOrder order) { courier_->obey(std::move(order), now()); }

Duration Instance::move_parcels() {
  const Duration sleep = courier_->work(now());
  pass_reports_on();
  return sleep;
}

void Instance::pass_reports_on() {
  for (const CourierReport& report : courier_->take_reports()) on_report(report);
}

void Instance::on_link_up(LinkId link) {
  courier_->on_link_up(link);
  InstanceBase::on_link_up(link);
}

void Instance::on_message(LinkId link, std::string_view header, std::span<const std::byte> payload) {
  if (courier_->on_message(link, header, payload, now())) {
    on_heard_from(link);
    pass_reports_on();
  } else {
    InstanceBase::on_message(link, header, payload);
  }
}

void Instance::on_link_down(LinkId link, const std::string& reason) {
  InstanceBase::on_link_down(link, reason);
  courier_->on_link_down(link, reason);
}

}  // namespace estafet
