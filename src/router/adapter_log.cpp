#include "router/adapter_log.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "http/api_routes.h"
#include "router/leg.h"

namespace estafet::router {
namespace {

// Gives one instance the changes that it has missed, and those that come meanwhile.
class CatchUp final : public Job, public std::enable_shared_from_this<CatchUp> {
 public:
  CatchUp(Context& context, InstancePtr instance, const AdapterLog::Changes& changes)
      : context_(context), instance_(std::move(instance)), changes_(changes) {}

  // An instance that is not up gets the rest when it comes back.
  void send_next() {
    auto next = changes_.upper_bound(instance_->last_adapter_change);
    for (; next != changes_.end() && instance_->health() == Health::kUp; ++next) {
      const auto& [number, change] = *next;
      const bool loads = change->request.path == http::kLoadAdapterPath;
      if (loads || instance_->card().adapters.contains(change->adapter)) return send(number, *change, loads);
      instance_->last_adapter_change = number;
    }
    instance_->catches_up_on_adapters = false;
    context_.jobs.erase(shared_from_this());
  }

 private:
  void send(int64_t number, const AdapterChange& change, bool loads) {
    http::Request request = change.request;
    if (loads) {
      // A new process may have another adapter of that name, from --lora-modules.
      Json body = parse_json(request.body, "the request body");
      body["load_inplace"] = true;
      request.body = dump_json(body);
    }
    const auto on_done = [this, number, loads, adapter = change.adapter](const http::CallResult& result) {
      if (result.response.status != 200) {
        log_warning("{} did not {} the adapter {}: {}", instance_->name(), loads ? "load" : "unload",
                    dump_json(adapter), result.failed() ? result.error : result.response.body);
      }
      if (instance_->health() != Health::kUp) return send_next();
      instance_->last_adapter_change = number;
      context_.monitor.refresh(*instance_, [weak = weak_from_this()] {
        if (const auto self = weak.lock()) self->send_next();
      });
    };
    leg_.emplace(context_, instance_, std::move(request), http::CallHandlers{.on_done = on_done});
  }

  Context& context_;
  InstancePtr instance_;
  const AdapterLog::Changes& changes_;
  std::optional<Leg> leg_;
};

}  // namespace

void AdapterLog::note(Context& context, Instance& instance, const std::shared_ptr<const AdapterChange>& change) {
  if (!instance.group) return;
  Changes& changes = by_group_[*instance.group];
  auto entry = std::ranges::find(changes, change, &Changes::value_type::second);
  if (entry == changes.end()) {
    const int64_t number = changes.empty() ? 1 : changes.rbegin()->first + 1;
    std::erase_if(changes, [&](const auto& earlier) { return earlier.second->adapter == change->adapter; });
    entry = changes.emplace(number, change).first;
  }
  if (instance.last_adapter_change == entry->first - 1) instance.last_adapter_change = entry->first;
  // The client's request itself goes only to the members that serve.
  for (const InstancePtr& other : context.monitor.watched()) {
    const bool is_passed_over = !context.fleet.find(other->url(), other->role()) || context.fleet.stands_by(*other);
    if (other->group == instance.group && other->takes_requests() && is_passed_over) catch_up(context, other);
  }
}

void AdapterLog::catch_up(Context& context, const InstancePtr& instance) {
  if (!instance->group || std::exchange(instance->catches_up_on_adapters, true)) return;
  const auto job = std::make_shared<CatchUp>(context, instance, by_group_[*instance->group]);
  context.jobs.insert(job);
  job->send_next();
}

}  // namespace estafet::router
