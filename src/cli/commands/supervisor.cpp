#include "cli/commands/supervisor.h"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "cli/stack/weight_sharing.h"

namespace estafet {
namespace {

constexpr Duration kFirstBackOff = std::chrono::milliseconds(100);
constexpr Duration kLongestBackOff = std::chrono::seconds(10);
// An instance that has run for this long is not in a loop of crashes.
constexpr Duration kSteadyAfter = std::chrono::seconds(10);
// The router has gone by then, so nothing that an instance still holds is of use to anyone.
constexpr Duration kTimeToStop = std::chrono::seconds(3);
constexpr Duration kPollInterval = std::chrono::milliseconds(20);

}  // namespace

Supervisor::Supervisor(http::EventLoop& loop, router::Router& router, const std::vector<PlannedInstance>& plans,
                       std::shared_ptr<SharedStore> weights, http::Task on_started)
    : loop_(loop),
      router_(router),
      weights_(std::move(weights)),
      on_started_(std::move(on_started)),
      start_check_(loop) {
  loop.on_signals({SIGCHLD}, [this](int /*signal*/) { reap(); });
  router_.on_instance_lost([this](const http::Url& url) { replace(url); });
  router_.set_starting(true);
  for (const PlannedInstance& plan : plans) launch(slots_.emplace_back(loop, plan));
}

Supervisor::~Supervisor() {
  router_.on_instance_lost(nullptr);
  for (Slot& slot : slots_) {
    if (slot.process) slot.process->signal(SIGTERM);
  }
  const Time deadline = Clock::now() + kTimeToStop;
  for (Slot& slot : slots_) {
    while (slot.process && !slot.process->poll() && Clock::now() < deadline) std::this_thread::sleep_for(kPollInterval);
  }
}

// A new port each time: the old one may have been taken, and nothing known of the old process holds for the new.
void Supervisor::launch(Slot& slot) {
  slot.url = {.endpoint = {"127.0.0.1", unused_port()}};
  slot.started = Clock::now();
  slot.process_is_up = slot.was_silent = false;
  ChildOptions command = slot.plan.command;
  command.args.insert(command.args.end(), {"--port", std::to_string(slot.url.endpoint.port)});
  pass_weight_store(weights_.get(), command);
  slot.process.emplace(command);
  router_.add_instance(slot.url, slot.plan.role, slot.plan.name);
  log_info("Started {} as process {}, for {}", slot.plan.name, slot.process->pid(), slot.url.to_string());
  start_check_.start(kPollInterval, [this] { await_start(); });
}

// An instance that was just started may not have bound its port yet.
int Supervisor::unused_port() const {
  while (true) {
    const int port = free_loopback_port();
    if (std::ranges::none_of(slots_, [&](const Slot& slot) { return slot.url.endpoint.port == port; })) return port;
  }
}

void Supervisor::await_start() {
  for (Slot& slot : slots_) {
    if (!slot.process || slot.process_is_up) continue;
    if (const auto identity = router_.identity_of(slot.url)) {
      on_up(slot, *identity);
    } else {
      start_check_.start(kPollInterval, [this] { await_start(); });
    }
  }
  // Until then, one that is loading may yet ask for what none has.
  if (std::ranges::all_of(slots_, [](const Slot& slot) { return slot.process && slot.process_is_up; })) {
    drop_unused_weights();
  }
  if (!on_started_ || !std::ranges::all_of(slots_, &Slot::has_been_up)) return;
  router_.set_starting(false);
  std::exchange(on_started_, nullptr)();
}

void Supervisor::on_up(Slot& slot, const std::string& identity) {
  slot.has_been_up = slot.process_is_up = true;
  if (!first_identity_) first_identity_ = identity;
  if (identity == first_identity_) return;
  log_error(
      "The checkpoint has changed: {} has loaded other weights or settings than the first instance. It "
      "stands by, and serves only while no instance of the earlier model is up. Restart `estafet up` to change models",
      slot.plan.name);
}

void Supervisor::drop_unused_weights() {
  if (weights_) loop_.run_in_background([weights = weights_] { weights->drop_unused(); }, [] {});
}

// An instance that is loading is silent too, for as long as that takes.
void Supervisor::replace(const http::Url& silent) {
  for (Slot& slot : slots_) {
    if (slot.url != silent || !slot.process || !(slot.process_is_up || slot.process->is_stopped())) continue;
    log_warning("{} does not answer; killing it", slot.plan.name);
    slot.was_silent = true;
    slot.process->signal(SIGKILL);
  }
}

void Supervisor::reap() {
  for (Slot& slot : slots_) {
    const std::optional<ExitStatus> status = slot.process ? slot.process->poll() : std::nullopt;
    if (!status) continue;
    slot.process.reset();
    router_.remove_instance(slot.url);
    if (!restarts_) continue;
    if (!slot.has_been_up && !slot.was_silent) {
      fail(ErrorKind::kUnavailable, "{} could not start: it {}{}", slot.plan.name, status->to_string(),
           status->signal == SIGKILL ? ", perhaps for lack of memory" : ", after the error above");
    }
    restart_later(slot, status->to_string());
  }
}

void Supervisor::restart_later(Slot& slot, const std::string& reason) {
  if (Clock::now() - slot.started > kSteadyAfter) slot.back_off = {};
  slot.back_off = std::clamp(slot.back_off * 2, kFirstBackOff, kLongestBackOff);
  log_warning("{} {}; restarting it in {} s", slot.plan.name, reason, to_seconds(slot.back_off));
  slot.restart.start(slot.back_off, [this, &slot] {
    // A load that failed may have filled the memory.
    if (!slot.process_is_up) drop_unused_weights();
    try {
      if (restarts_) launch(slot);
    } catch (const Error& error) {
      restart_later(slot, fmt::format("did not start ({})", error.what()));
    }
  });
}

}  // namespace estafet
