#include <pthread.h>

#include <array>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/log.h"
#include "tiers/tier_task.h"

namespace estafet {
namespace {

constexpr Duration kTimeToFlush = std::chrono::seconds(3);

// What the threads share. One that a disk never lets go keeps it alive.
class TierTaskQueues {
 public:
  explicit TierTaskQueues(EngineLock lock) : lock_engine_(std::move(lock)) {}

  void post(TierTask task) {
    const std::scoped_lock lock(mutex_);
    Queue& queue = queue_of(task.kind);
    queue.tasks.push_back(std::move(task));
    ++queue.unfinished;
    queue.filled.notify_one();
  }

  void serve(TierTaskKind kind) {
    while (const std::optional<TierTask> task = take(kind)) {
      try {
        if (kind == TierTaskKind::kTick) std::this_thread::sleep_for(kTierTaskTick);
        if (task->work) task->work();
      } catch (const std::exception& error) {
        log_debug("A copy to or from a tier failed: {}", error.what());
      }
      finish(*task);
    }
  }

  void close() {
    std::unique_lock lock(mutex_);
    finished_.wait_for(lock, kTimeToFlush, [this] {
      return queue_of(TierTaskKind::kOutOfPages).unfinished + queue_of(TierTaskKind::kWrite).unfinished == 0;
    });
    closed_ = true;
    for (Queue& queue : queues_) queue.filled.notify_all();
    finished_.wait(lock, [this] { return finishing_ == 0; });
  }

  bool may_hang(TierTaskKind kind) {
    const std::scoped_lock lock(mutex_);
    return (kind == TierTaskKind::kRead || kind == TierTaskKind::kWrite) && queue_of(kind).unfinished > 0;
  }

 private:
  struct Queue {
    std::deque<TierTask> tasks;
    int unfinished = 0;
    std::condition_variable filled;
  };

  Queue& queue_of(TierTaskKind kind) { return queues_[static_cast<size_t>(kind)]; }

  std::optional<TierTask> take(TierTaskKind kind) {
    std::unique_lock lock(mutex_);
    Queue& queue = queue_of(kind);
    queue.filled.wait(lock, [&] { return closed_ || !queue.tasks.empty(); });
    if (closed_) return std::nullopt;
    TierTask task = std::move(queue.tasks.front());
    queue.tasks.pop_front();
    return task;
  }

  void finish(const TierTask& task) {
    std::unique_lock lock(mutex_);
    if (closed_) return;
    ++finishing_;
    lock.unlock();
    if (task.finish) lock_engine_(task.finish);
    lock.lock();
    --finishing_;
    --queue_of(task.kind).unfinished;
    finished_.notify_all();
  }

  EngineLock lock_engine_;
  std::mutex mutex_;
  std::array<Queue, static_cast<size_t>(TierTaskKind::kTick) + 1> queues_;
  std::condition_variable finished_;
  int finishing_ = 0;
  bool closed_ = false;
};

// Past a limit on file sizes a write then fails, and does not end the process.
void block_file_size_signal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

class TierThreads final : public TierTaskRunner {
 public:
  explicit TierThreads(EngineLock lock) : queues_(std::make_shared<TierTaskQueues>(std::move(lock))) {}
  ~TierThreads() override { close(); }

  void start(TierTaskKind kind, int count) {
    for (; count > 0; --count) {
      threads_.emplace_back(kind, [queues = queues_, kind] {
        pthread_setname_np(pthread_self(), "estafet-tiers");
        block_file_size_signal();
        queues->serve(kind);
      });
    }
  }

  void post(TierTask task) override { queues_->post(std::move(task)); }

  void close() override {
    std::call_once(closing_, [this] {
      queues_->close();
      for (auto& [kind, thread] : threads_) queues_->may_hang(kind) ? thread.detach() : thread.join();
    });
  }

 private:
  std::shared_ptr<TierTaskQueues> queues_;
  std::vector<std::pair<TierTaskKind, std::thread>> threads_;
  std::once_flag closing_;
};

}  // namespace

std::unique_ptr<TierTaskRunner> start_tier_threads(int read_threads, int write_threads, EngineLock lock) {
  auto threads = std::make_unique<TierThreads>(std::move(lock));
  for (const TierTaskKind kind : {TierTaskKind::kIntoPages, TierTaskKind::kOutOfPages, TierTaskKind::kTick}) {
    threads->start(kind, 1);
  }
  threads->start(TierTaskKind::kRead, read_threads);
  threads->start(TierTaskKind::kWrite, write_threads);
  return threads;
}

}  // namespace estafet
