#include "router/adapter_loads.h"

#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "base/log.h"
#include "router/leg.h"

namespace estafet::router {
namespace {

class RepeatedLoads final : public Job, public std::enable_shared_from_this<RepeatedLoads> {
 public:
  RepeatedLoads(Context& context, InstancePtr instance, const AdapterLoads::Requests& loads)
      : context_(context), instance_(std::move(instance)), loads_(loads) {}

  void load_next() {
    for (const auto& [name, request] : loads_) {
      if (!tried_.insert(name).second) continue;
      leg_.emplace(context_, instance_, request,
                   http::CallHandlers{.on_done = [this, adapter = name](const http::CallResult& result) {
                     if (result.response.status != 200) {
                       log_warning("{} did not load the adapter {}: {}", instance_->name(), dump_json(adapter),
                                   result.failed() ? result.error : result.response.body);
                     }
                     load_next();
                   }});
      return;
    }
    leg_.reset();
    context_.monitor.refresh(*instance_, [weak = weak_from_this()] {
      const auto self = weak.lock();
      if (!self) return;
      self->instance_->loads_adapters = false;
      self->context_.jobs.erase(self);
    });
  }

 private:
  Context& context_;
  InstancePtr instance_;
  const AdapterLoads::Requests& loads_;  // which may change meanwhile
  std::set<std::string> tried_;
  std::optional<Leg> leg_;
};

}  // namespace

void AdapterLoads::note(const Instance& instance, const std::string& adapter, const http::Request& request) {
  if (!instance.group) return;
  if (request.path == kLoadAdapterPath) {
    by_group_[*instance.group][adapter] = request;
  } else {
    by_group_[*instance.group].erase(adapter);
  }
}

void AdapterLoads::repeat_on(Context& context, const InstancePtr& instance) {
  if (!instance->group || by_group_[*instance->group].empty() || instance->loads_adapters) return;
  instance->loads_adapters = true;
  const auto job = std::make_shared<RepeatedLoads>(context, instance, by_group_[*instance->group]);
  context.jobs.insert(job);
  job->load_next();
}

}  // namespace estafet::router
