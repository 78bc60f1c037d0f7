#include "engine/masks/mask_maker.h"

#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <utility>

#include "base/processor_time.h"

namespace estafet {
namespace {

bool mask_allows(const TokenMask& mask, TokenId token) {
  const size_t word = token / kMaskWordBits;
  return mask.empty() || (word < mask.size() && ((mask[word] >> (token % kMaskWordBits)) & 1U) != 0);
}

constexpr Duration kSlowMask = std::chrono::milliseconds(10);
constexpr int kSlowMaskNiceness = 10;

class MaskThreads final : public MaskMaker {
 public:
  explicit MaskThreads(DeliverMask deliver) : deliver_(std::move(deliver)) {}
  ~MaskThreads() override { close(); }

  void order(MaskOrder order) override {
    const std::scoped_lock lock(mutex_);
    if (closed_) return;
    if (threads_.empty()) start_threads();
    if (order.pace->slow) {
      slow_.put({std::move(order)});
    } else {
      ++awaited_;
      quick_.put({std::move(order), generation_});
    }
  }

  void wait(Time deadline) override {
    std::unique_lock lock(mutex_);
    if (delivered_.wait_until(lock, deadline, [this] { return awaited_ == 0; })) return;
    awaited_ = 0;
    ++generation_;
  }

  void close() override {
    {
      const std::scoped_lock lock(mutex_);
      closed_ = true;
    }
    quick_.changed.notify_all();
    slow_.changed.notify_all();
    threads_.clear();
  }

 private:
  struct Task {
    MaskOrder order;
    uint64_t generation = 0;  // wait() waits for it while this is the current one
  };

  struct Queue {
    void put(Task task) {
      tasks.push_back(std::move(task));
      changed.notify_one();
    }

    std::deque<Task> tasks;
    std::condition_variable changed;
  };

  // Two for quick masks at least, since a grammar's first slow mask takes one of them by surprise.
  void start_threads() {
    const unsigned share = std::min(std::thread::hardware_concurrency() / 4, 8U);
    for (unsigned index = 0; index < std::max(share, 2U); ++index) threads_.emplace_back([this] { serve(quick_); });
    for (unsigned index = 0; index < std::max(share, 1U); ++index) {
      threads_.emplace_back([this] {
        // On Linux it is the calling thread's alone.
        setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + kSlowMaskNiceness);
        serve(slow_);
      });
    }
  }

  void serve(Queue& queue) {
    pthread_setname_np(pthread_self(), "estafet-masks");
    std::unique_lock lock(mutex_);
    while (true) {
      queue.changed.wait(lock, [&] { return closed_ || !queue.tasks.empty(); });
      if (closed_) return;
      // Requests take turns at the slow threads, however many choices each has.
      const auto latest_start = [](const Task& each) { return each.order.pace->latest_start; };
      const auto next =
          &queue == &slow_ ? std::ranges::min_element(queue.tasks, {}, latest_start) : queue.tasks.begin();
      const Task task = std::move(*next);
      queue.tasks.erase(next);
      // Another choice of the request may have shown meanwhile that its grammar is slow.
      if (&queue == &quick_ && task.order.pace->slow) {
        slow_.put({task.order});
      } else {
        task.order.pace->latest_start = Clock::now();
        lock.unlock();
        make(task.order);
        lock.lock();
      }
      if (task.generation == generation_ && --awaited_ == 0) delivered_.notify_all();
    }
  }

  void make(const MaskOrder& order) const {
    const std::shared_ptr<const MaskSource> source = order.source.lock();
    if (!source) return;
    const Duration before = processor_time_of_thread();
    const auto spent = [before] { return processor_time_of_thread() - before; };
    // The last mask of a draft must still come in time, and not make the request a slow one.
    const Duration draft_time = std::min(source->awaited_for * 3 / 4, kSlowMask / 2);
    MadeMasks made = make_masks(*source, [&] { return !order.pace->slow && spent() < draft_time; });
    order.pace->slow = spent() > kSlowMask;
    deliver_(order.sequence, std::move(made));
  }

  DeliverMask deliver_;
  std::mutex mutex_;
  Queue quick_;
  Queue slow_;
  std::condition_variable delivered_;
  int awaited_ = 0;
  uint64_t generation_ = 1;
  bool closed_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace

MadeMasks make_masks(const MaskSource& source, const std::function<bool()>& has_time) {
  Constraint& constraint = *source.constraint;
  MadeMasks made;
  made.masks.push_back(constraint.next_tokens(source.output));
  std::span<const TokenId> guesses = source.guesses;
  while (source.longest_draft > 0) {
    // It learns from the last mask too.
    const std::optional<TokenId> likely = constraint.likely_token(made.masks.back());
    if (count_of(made.draft) == source.longest_draft || !has_time()) break;
    if (!guesses.empty() && !mask_allows(made.masks.back(), guesses.front())) guesses = {};
    const std::optional<TokenId> token = guesses.empty() ? likely : guesses.front();
    std::optional<TokenMask> mask = token ? constraint.suppose(*token) : std::nullopt;
    if (!mask) break;
    if (token == likely && made.foreseen == count_of(made.draft)) ++made.foreseen;
    made.draft.push_back(*token);
    made.masks.push_back(std::move(*mask));
    if (!guesses.empty()) guesses = guesses.subspan(1);
  }
  return made;
}

std::unique_ptr<MaskMaker> start_mask_threads(DeliverMask deliver) {
  return std::make_unique<MaskThreads>(std::move(deliver));
}

}  // namespace estafet
