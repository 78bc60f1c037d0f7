#pragma once

#include <list>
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
  // Starts them all. `on_started` is called once every one has been healthy. If one ends before it ever was, the loop's
  // run() throws. They share their weights in `weights`, unless it is null.
  Supervisor(http::EventLoop& loop, router::Router& router, const std::vector<PlannedInstance>& plans,
             std::shared_ptr<SharedStore> weights, http::Task on_started);
  // Asks the instances to stop, and kills those that take too long.
  ~Supervisor();

  void stop_restarting() { restarts_ = false; }

 private:
  struct Slot {
    Slot(http::EventLoop& loop, PlannedInstance planned) : plan(std::move(planned)), restart(loop) {}

    PlannedInstance plan;
    http::Url url;
    std::optional<ChildProcess> process;
    bool has_been_up = false;
    bool process_is_up = false;  // or has been
    bool was_silent = false;     // so the process was killed from here
    Time started;
    Duration back_off{};
    http::Timer restart;
  };

  void launch(Slot& slot);
  int unused_port() const;
  void await_start();
  void on_up(Slot& slot, const std::string& identity);
  void drop_unused_weights();
  void replace(const http::Url& silent);
  void reap();
  void restart_later(Slot& slot, const std::string& reason);

  http::EventLoop& loop_;
  router::Router& router_;
  std::shared_ptr<SharedStore> weights_;
  std::list<Slot> slots_;
  http::Task on_started_;  // null once it has been called
  std::optional<std::string> first_identity_;
  http::Timer start_check_;
  bool restarts_ = true;
};

}  // namespace estafet
