#include "http/event_loop.h"

#include <sys/resource.h>

#include <algorithm>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <cstdint>
#include <utility>

#include "http/asio.h"

namespace estafet::http {
namespace {

// The usual soft limit of 1,024 is a few hundred streams through a router.
void raise_descriptor_limit() {
  constexpr rlim_t kEnough = 65536;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= kEnough) return;
  limit.rlim_cur = std::min(limit.rlim_max, kEnough);
  setrlimit(RLIMIT_NOFILE, &limit);
}

void await_signal(asio::signal_set& signals, std::function<void(int)> handler) {
  signals.async_wait([&signals, handler = std::move(handler)](const ErrorCode& error, int number) {
    if (error) return;
    await_signal(signals, handler);
    handler(number);
  });
}

}  // namespace

EventLoop::EventLoop(int background_threads) : context_(std::make_unique<Context>()) {
  context_->background_threads = std::max(background_threads, 1);
  raise_descriptor_limit();
}

EventLoop::~EventLoop() {
  context_->pool.reset();
  context_->jobs.clear();
}

void EventLoop::run() {
  context_->io.run();
  context_->io.restart();
}

void EventLoop::stop() { context_->io.stop(); }

void EventLoop::post(Task task) { asio::post(context_->io, std::move(task)); }

void EventLoop::run_in_background(Task work, Task done) {
  Context& context = *context_;
  if (!context.pool) context.pool.emplace(context.background_threads);
  const auto job = context.jobs.insert(context.jobs.end(), {std::move(work), std::move(done)});
  asio::post(*context.pool, [this, job] {
    job->work();
    post([this, job] {
      const Context::BackgroundJob finished = std::move(*job);
      context_->jobs.erase(job);
      finished.done();
    });
  });
}

void EventLoop::on_signals(std::initializer_list<int> signals, std::function<void(int)> handler) {
  asio::signal_set& set = context_->signal_sets.emplace_back(context_->io);
  for (const int number : signals) set.add(number, asio::signal_set::flags::restart);
  await_signal(set, std::move(handler));
}

struct Timer::State {
  asio::steady_timer timer;
  Task task;
  // Asio cannot cancel a wait that has already expired, so each one carries the number of its start.
  uint64_t starts = 0;
};

Timer::Timer(EventLoop& loop) : state_(std::make_shared<State>(State{asio::steady_timer(loop.context().io)})) {}

Timer::~Timer() = default;

void Timer::start(Duration delay, Task task) {
  state_->timer.expires_after(delay);
  state_->timer.async_wait([weak = std::weak_ptr(state_), start = ++state_->starts](const ErrorCode& /*error*/) {
    const auto state = weak.lock();
    if (state && state->starts == start) std::exchange(state->task, nullptr)();
  });
  state_->task.swap(task);
}

void Timer::cancel() {
  ++state_->starts;
  state_->timer.cancel();
  const Task released = std::exchange(state_->task, nullptr);
}

}  // namespace estafet::http
