#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/child_process.h"
#include "base/shared_store.h"
#include "cli/commands/up_plan.h"
#include "http/event_loop.h"
#include "router/router.h"

namespace estafet {

// Keeps the instances of `estafet up` running and answering, and the router told of them.
class Supervisor {
 public:
  // Starts them all; a plan's model is a group of the router's fleet. `on_started` is called once every one has been
  // healthy. If one ends before it ever was, the loop's run() throws. They share their weights in `weights`, unless it
  // is null. `drain_limit` bounds the wait for the requests of one that is being replaced.
  Supervisor(http::EventLoop& loop, router::Router& router, const std::vector<PlannedInstance>& plans,
             std::shared_ptr<SharedStore> weights, std::optional<Duration> drain_limit, http::Task on_started);
  // Asks the instances to stop, and kills those that take too long.
  ~Supervisor();

  // Replaces the processes that run now, one by one. It stops at the first new one that fails to start.
  void begin_rolling_restart();
  void stop_restarting();

 private:
  struct Process {
    explicit Process(const ChildOptions& command) : child(command) {}

    ChildProcess child;
    router::InstancePtr instance;
    Time started = Clock::now();
    bool was_up = false;
    bool was_silent = false;  // so it was killed from here
  };
  using ProcessPtr = std::unique_ptr<Process>;

  struct Slot {
    Slot(http::EventLoop& loop, PlannedInstance planned) : plan(std::move(planned)), restart(loop) {}

    PlannedInstance plan;
    ProcessPtr process;
    bool has_been_up = false;
    bool awaits_replacement = false;
    Duration back_off{};
    http::Timer restart;
  };

  std::vector<Process*> processes() const;
  ProcessPtr start_process(const PlannedInstance& plan);
  int unused_port() const;
  void launch(Slot& slot);
  void await_start();
  void on_up(Slot& slot);
  void drop_unused_weights();
  void kill_silent(const http::Url& url);
  void reap();
  void restart_later(Slot& slot, const std::string& reason);

  void roll();
  void replace_next();
  void take_over();
  void retire(Slot& slot);
  void stop_retired();
  void abandon_roll(const std::string& reason);

  http::EventLoop& loop_;
  router::Router& router_;
  std::shared_ptr<SharedStore> weights_;
  std::optional<Duration> drain_limit_;
  std::list<Slot> slots_;
  http::Task on_started_;                  // null once it has been called
  std::map<int, std::string> identities_;  // that each model should have
  http::Timer start_check_;
  bool restarts_ = true;

  // A rolling restart.
  Slot* replaced_ = nullptr;
  ProcessPtr successor_;  // which takes the slot when it is up
  ProcessPtr retired_;    // which has left it
  Time retired_at_;
  std::optional<Time> stopped_at_;
  http::Timer roll_check_;
};

}  // namespace estafet
