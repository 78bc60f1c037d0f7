#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string_view>
#include <vector>

#include "http/client.h"
#include "http/event_loop.h"
#include "router/fleet/fleet.h"
#include "router/options.h"

namespace estafet::router {

// Checks the health of instances, and learns their models.
class Monitor {
 public:
  using Callback = std::function<void(const InstancePtr&)>;

  // `on_lost` is called for an instance that has been silent for the health timeout.
  Monitor(http::EventLoop& loop, const Options& options, Fleet& fleet, Callback on_up, Callback on_lost);

  // It is watched until it is leaving and has no request.
  void watch(InstancePtr instance);
  std::vector<InstancePtr> watched() const;
  void check_now(const Instance& instance);
  // Calls `done` from the loop, once a check that starts now has ended.
  void refresh(const Instance& instance, http::Task done);
  void set_health(Instance& instance, Health health, std::string_view reason);
  // Warns that a call failed because the router is out of descriptors. That says nothing about any instance.
  void on_exhausted(const http::CallResult& result);

 private:
  struct Watch {
    Watch(http::EventLoop& loop, InstancePtr watched) : instance(std::move(watched)), timer(loop) {}

    InstancePtr instance;
    http::Timer timer;
    http::Call probe;
    http::Call scrape;
    std::list<messaging::EventSubscriber> subscribers;
    // Batches may still be queued on the loop when their subscribers end.
    std::shared_ptr<Instance*> subscribed;
    std::vector<http::Task> waiting_for_probe;
    int failed_probes = 0;
    bool could_probe = true;
  };

  void probe(Watch& watch);
  void on_probe_done(Watch& watch, const http::CallResult& result);
  void release_waiting(Watch& watch);
  void warn_of_namesakes(const Instance& instance) const;
  void on_came_up(Watch& watch);
  void subscribe(Watch& watch, const std::vector<messaging::EventSource>& sources);
  void tick_after(Watch& watch, Duration delay);
  void tick(Watch& watch, Duration waited);

  http::EventLoop& loop_;
  Options options_;
  Fleet& fleet_;
  Callback on_up_;
  Callback on_lost_;
  std::list<Watch> watches_;
  Time warn_after_;
};

}  // namespace estafet::router
