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
#include "tiers/chore.h"

namespace estafet {
namespace {

constexpr Duration kTimeToFlush = std::chrono::seconds(3);

// What the threads share. One that a disk never lets go keeps it alive.
class ChoreQueues {
 public:
  explicit ChoreQueues(EngineLock lock) : lock_engine_(std::move(lock)) {}

  void post(Chore chore) {
    const std::scoped_lock lock(mutex_);
    Queue& queue = queue_of(chore.kind);
    queue.chores.push_back(std::move(chore));
    ++queue.unfinished;
    queue.filled.notify_one();
  }

  void serve(ChoreKind kind) {
    while (const std::optional<Chore> chore = take(kind)) {
      try {
        if (kind == ChoreKind::kTick) std::this_thread::sleep_for(kChoreTick);
        if (chore->work) chore->work();
      } catch (const std::exception& error) {
        log_debug("A copy to or from a tier failed: {}", error.what());
      }
      finish(*chore);
    }
  }

  void close() {
    std::unique_lock lock(mutex_);
    finished_.wait_for(lock, kTimeToFlush, [this] {
      return queue_of(ChoreKind::kOutOfPages).unfinished + queue_of(ChoreKind::kWrite).unfinished == 0;
    });
    closed_ = true;
    for (Queue& queue : queues_) queue.filled.notify_all();
    finished_.wait(lock, [this] { return finishing_ == 0; });
  }

  bool may_hang(ChoreKind kind) {
    const std::scoped_lock lock(mutex_);
    return (kind == ChoreKind::kRead || kind == ChoreKind::kWrite) && queue_of(kind).unfinished > 0;
  }

 private:
  struct Queue {
    std::deque<Chore> chores;
    int unfinished = 0;
    std::condition_variable filled;
  };

  Queue& queue_of(ChoreKind kind) { return queues_[static_cast<size_t>(kind)]; }

  std::optional<Chore> take(ChoreKind kind) {
    std::unique_lock lock(mutex_);
    Queue& queue = queue_of(kind);
    queue.filled.wait(lock, [&] { return closed_ || !queue.chores.empty(); });
    if (closed_) return std::nullopt;
    Chore chore = std::move(queue.chores.front());
    queue.chores.pop_front();
    return chore;
  }

  void finish(const Chore& chore) {
    std::unique_lock lock(mutex_);
    if (closed_) return;
    ++finishing_;
    lock.unlock();
    if (chore.finish) lock_engine_(chore.finish);
    lock.lock();
    --finishing_;
    --queue_of(chore.kind).unfinished;
    finished_.notify_all();
  }

  EngineLock lock_engine_;
  std::mutex mutex_;
  std::array<Queue, static_cast<size_t>(ChoreKind::kTick) + 1> queues_;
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

class ChoreThreads final : public ChoreRunner {
 public:
  explicit ChoreThreads(EngineLock lock) : queues_(std::make_shared<ChoreQueues>(std::move(lock))) {}
  ~ChoreThreads() override { close(); }

  void start(ChoreKind kind, int count) {
    for (; count > 0; --count) {
      threads_.emplace_back(kind, [queues = queues_, kind] {
        pthread_setname_np(pthread_self(), "estafet-tiers");
        block_file_size_signal();
        queues->serve(kind);
      });
    }
  }

  void post(Chore chore) override { queues_->post(std::move(chore)); }

  void close() override {
    std::call_once(closing_, [this] {
      queues_->close();
      for (auto& [kind, thread] : threads_) queues_->may_hang(kind) ? thread.detach() : thread.join();
    });
  }

 private:
  std::shared_ptr<ChoreQueues> queues_;
  std::vector<std::pair<ChoreKind, std::thread>> threads_;
  std::once_flag closing_;
};

}  // namespace

std::unique_ptr<ChoreRunner> start_chore_threads(int read_threads, int write_threads, EngineLock lock) {
  auto threads = std::make_unique<ChoreThreads>(std::move(lock));
  for (const ChoreKind kind : {ChoreKind::kIntoPages, ChoreKind::kOutOfPages, ChoreKind::kTick}) {
    threads->start(kind, 1);
  }
  threads->start(ChoreKind::kRead, read_threads);
  threads->start(ChoreKind::kWrite, write_threads);
  return threads;
}

}  // namespace estafet
