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
// One that is replaced may hold prompts that others have yet to fetch.
constexpr Duration kTimeToRetire = std::chrono::seconds(60);
constexpr Duration kPollInterval = std::chrono::milliseconds(20);

std::string describe_failed_start(const ExitStatus& status) {
  return fmt::format("it {}{}", status.to_string(),
                     status.signal == SIGKILL ? ", perhaps for lack of memory" : ", after the error above");
}

}  // namespace

Supervisor::Supervisor(http::EventLoop& loop, router::Router& router, const std::vector<PlannedInstance>& plans,
                       std::shared_ptr<SharedStore> weights, std::optional<Duration> drain_limit, http::Task on_started)
    : loop_(loop),
      router_(router),
      weights_(std::move(weights)),
      drain_limit_(drain_limit),
      on_started_(std::move(on_started)),
      start_check_(loop),
      roll_check_(loop) {
  loop.on_signals({SIGCHLD}, [this](int /*signal*/) { reap(); });
  router_.on_instance_lost([this](const http::Url& url) { kill_silent(url); });
  router_.set_starting(true);
  for (const PlannedInstance& plan : plans) launch(slots_.emplace_back(loop, plan));
}

Supervisor::~Supervisor() {
  router_.on_instance_lost(nullptr);
  for (Process* process : processes()) process->child.signal(SIGTERM);
  const Time deadline = Clock::now() + kTimeToStop;
  for (Process* process : processes()) {
    while (!process->child.poll() && Clock::now() < deadline) std::this_thread::sleep_for(kPollInterval);
  }
}

std::vector<Supervisor::Process*> Supervisor::processes() const {
  std::vector<Process*> all{successor_.get(), retired_.get()};
  for (const Slot& slot : slots_) all.push_back(slot.process.get());
  std::erase(all, nullptr);
  return all;
}

// A new port each time: the old one may have been taken, and nothing known of the old process holds for the new.
Supervisor::ProcessPtr Supervisor::start_process(const PlannedInstance& plan) {
  const http::Url url{.endpoint = {"127.0.0.1", unused_port()}};
  ChildOptions command = plan.command;
  command.args.insert(command.args.end(), {"--port", std::to_string(url.endpoint.port)});
  pass_weight_store(weights_.get(), command);
  auto process = std::make_unique<Process>(command);
  process->instance = std::make_shared<router::Instance>(url, plan.role);
  process->instance->lasting_name = plan.name;
  process->instance->group = plan.model;
  router_.watch(process->instance);
  log_info("Started {} as process {}, for {}", plan.name, process->child.pid(), url.to_string());
  return process;
}

// An instance that was just started may not have bound its port yet.
int Supervisor::unused_port() const {
  while (true) {
    const int port = free_loopback_port();
    const auto has_it = [&](const Process* process) { return process->instance->url().endpoint.port == port; };
    if (std::ranges::none_of(processes(), has_it)) return port;
  }
}

void Supervisor::launch(Slot& slot) {
  slot.process = start_process(slot.plan);
  slot.awaits_replacement = false;
  router_.fleet().add(slot.process->instance);
  start_check_.start(kPollInterval, [this] { await_start(); });
}

void Supervisor::await_start() {
  for (Slot& slot : slots_) {
    if (!slot.process || slot.process->was_up) continue;
    if (slot.process->instance->has_been_up()) {
      on_up(slot);
    } else {
      start_check_.start(kPollInterval, [this] { await_start(); });
    }
  }
  // Only when nothing is loading, since a loading process may yet want weights that no other uses.
  if (!successor_ &&
      std::ranges::all_of(slots_, [](const Slot& slot) { return slot.process && slot.process->was_up; })) {
    drop_unused_weights();
  }
  if (!on_started_ || !std::ranges::all_of(slots_, &Slot::has_been_up)) return;
  router_.set_starting(false);
  std::exchange(on_started_, nullptr)();
}

void Supervisor::on_up(Slot& slot) {
  slot.has_been_up = slot.process->was_up = true;
  const std::string& identity = slot.process->instance->card().identity;
  std::string& expected = identities_[slot.plan.model];
  if (expected.empty() || router_.fleet().is_replacing()) expected = identity;
  if (identity == expected) return;
  log_error(
      "The checkpoint has changed: {} has loaded other weights or settings than the first instance. It "
      "stands by, and serves only while no instance of the earlier model is up. Send SIGHUP to change models",
      slot.plan.name);
}

void Supervisor::drop_unused_weights() {
  if (weights_) loop_.run_in_background([weights = weights_] { weights->drop_unused(); }, [] {});
}

// An instance that is loading may be silent too, for as long as that takes.
void Supervisor::kill_silent(const http::Url& url) {
  for (Process* process : processes()) {
    if (process->instance->url() != url || !(process->instance->has_been_up() || process->child.is_stopped())) continue;
    log_warning("{} does not answer; killing it", process->instance->name());
    process->was_silent = true;
    process->child.signal(SIGKILL);
  }
}

void Supervisor::reap() {
  const auto status_of = [this](const ProcessPtr& process) {
    const std::optional<ExitStatus> status = process ? process->child.poll() : std::nullopt;
    if (status) router_.fleet().remove(*process->instance);
    return status;
  };
  if (status_of(retired_)) retired_.reset();
  if (const auto status = status_of(successor_)) abandon_roll(describe_failed_start(*status));
  for (Slot& slot : slots_) {
    const std::optional<ExitStatus> status = status_of(slot.process);
    if (!status) continue;
    const ProcessPtr ended = std::move(slot.process);
    if (!restarts_ || &slot == replaced_) continue;
    if (!slot.has_been_up && !ended->was_silent) {
      fail(ErrorKind::kUnavailable, "{} could not start: {}", slot.plan.name, describe_failed_start(*status));
    }
    if (Clock::now() - ended->started > kSteadyAfter) slot.back_off = {};
    // A load that failed may have filled the memory.
    if (!ended->was_up) drop_unused_weights();
    restart_later(slot, status->to_string());
  }
}

void Supervisor::restart_later(Slot& slot, const std::string& reason) {
  slot.back_off = std::clamp(slot.back_off * 2, kFirstBackOff, kLongestBackOff);
  log_warning("{} {}; restarting it in {} s", slot.plan.name, reason, to_seconds(slot.back_off));
  slot.restart.start(slot.back_off, [this, &slot] {
    try {
      if (restarts_) launch(slot);
    } catch (const Error& error) {
      restart_later(slot, fmt::format("did not start ({})", error.what()));
    }
  });
}

// A replacement that has begun goes on, since requests may be waiting for it.
void Supervisor::stop_restarting() {
  restarts_ = false;
  for (Slot& slot : slots_) slot.awaits_replacement = false;
}

void Supervisor::begin_rolling_restart() {
  if (!restarts_) return;
  for (Slot& slot : slots_) slot.awaits_replacement = true;
  log_info("The rolling restart has begun: {} to replace", slots_.size());
  roll();
}

// One step of the rolling restart. Where the two may overlap, the new process is up before the old one drains.
void Supervisor::roll() {
  roll_check_.start(kPollInterval, [this] { roll(); });
  if (on_started_) return;
  if (retired_) return stop_retired();
  if (replaced_ == nullptr) return replace_next();
  if (successor_) {
    if (successor_->instance->takes_requests()) take_over();
    return;
  }
  try {
    successor_ = start_process(replaced_->plan);
  } catch (const Error& error) {
    abandon_roll(error.what());
  }
}

void Supervisor::replace_next() {
  const auto next = std::ranges::find(slots_, true, &Slot::awaits_replacement);
  router_.fleet().set_replacing(next != slots_.end());
  if (next == slots_.end()) {
    roll_check_.cancel();
    drop_unused_weights();
    if (restarts_) log_info("The rolling restart is complete");
    return;
  }
  replaced_ = &*next;
  next->awaits_replacement = false;
  next->restart.cancel();
  if (!next->plan.may_overlap) retire(*next);
}

void Supervisor::take_over() {
  Slot& slot = *std::exchange(replaced_, nullptr);
  retire(slot);
  slot.process = std::move(successor_);
  router_.fleet().add(slot.process->instance);
  on_up(slot);
}

void Supervisor::retire(Slot& slot) {
  if (!slot.process) return;
  retired_ = std::move(slot.process);
  retired_at_ = Clock::now();
  stopped_at_.reset();
  router_.fleet().remove(*retired_->instance);
  log_info("Draining {}, process {}, which has {} requests", slot.plan.name, retired_->child.pid(),
           retired_->instance->load);
}

// SIGTERM waits until the router has no request there, since a draining instance would refuse one that is on its way.
void Supervisor::stop_retired() {
  const Time now = Clock::now();
  if (stopped_at_) {
    if (now - *stopped_at_ > kTimeToRetire) retired_->child.signal(SIGKILL);
  } else if (retired_->instance->load == 0) {
    stopped_at_ = now;
    retired_->child.signal(SIGTERM);
  } else if (drain_limit_ && now - retired_at_ > *drain_limit_) {
    log_warning("Out of time: the {} requests of {} start again elsewhere", retired_->instance->load,
                retired_->instance->name());
    stopped_at_ = now;
    retired_->child.signal(SIGKILL);
  }
}

void Supervisor::abandon_roll(const std::string& reason) {
  Slot& slot = *std::exchange(replaced_, nullptr);
  log_error("The rolling restart is abandoned, since the new {} could not start: {}. The other processes go on",
            slot.plan.name, reason);
  successor_.reset();
  roll_check_.cancel();
  for (Slot& each : slots_) each.awaits_replacement = false;
  router_.fleet().set_replacing(false);
  drop_unused_weights();
  if (!slot.process && restarts_) restart_later(slot, "has no process");
}

}  // namespace estafet
