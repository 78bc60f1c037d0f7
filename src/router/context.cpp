#include "router/context.h"

#include <utility>

#include "router/leg.h"

namespace estafet::router {

Context::Context(http::EventLoop& event_loop, const Options& router_options)
    : loop(event_loop),
      options(router_options),
      fleet(options),
      monitor(
          loop, options, fleet, [this](const InstancePtr& instance) { adapter_log.catch_up(*this, instance); },
          [this](const InstancePtr& lost) {
            for (Leg* leg : legs) {
              if (leg->instance() == lost) leg->give_up_after({});
            }
            if (on_lost) on_lost(lost->url());
          }) {}

InstancePtr Context::add_instance(const http::Url& url, Role role) {
  InstancePtr instance = std::make_shared<Instance>(url, role);
  if (!fleet.add(instance)) return nullptr;
  monitor.watch(instance);
  return instance;
}

void Context::run_json_work(size_t bytes, http::Task work, http::Task done) {
  constexpr size_t kMostBytesOnTheLoop = size_t{64} << 10U;
  if (bytes > kMostBytesOnTheLoop) return loop.run_in_background(std::move(work), std::move(done));
  work();
  done();
}

}  // namespace estafet::router
