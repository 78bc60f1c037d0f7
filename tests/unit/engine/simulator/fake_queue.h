#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "backend/step_queue.h"

namespace estafet {

// A device's queue. A lazy one runs an operation only when it is told to, or when someone waits for it, so whatever the
// host does too early meets a cache that is not written yet.
class FakeQueue final : public StepQueue {
 public:
  void make_lazy() { lazy_ = true; }

  void enqueue(std::function<void()> operation) {
    waiting_.push_back(std::move(operation));
    if (!lazy_) run(1);
  }

  void run(int64_t most) {
    for (; most > 0 && !waiting_.empty(); --most, ++finished_) {
      const std::function<void()> operation = std::move(waiting_.front());
      waiting_.pop_front();
      operation();
    }
  }

  // These two are for operations.
  void add_sample(Sample sample) { samples_.push_back(std::move(sample)); }
  const std::vector<TokenId>& previous_tokens() const { return previous_tokens_; }

  void flush() override {}
  std::shared_ptr<Event> record() override { return std::make_shared<Point>(*this); }

  std::unique_ptr<StepCompletion> finish_step() override {
    const auto samples = std::make_shared<std::vector<Sample>>();
    enqueue([this, samples] {
      previous_tokens_.clear();
      for (const Sample& sample : samples_) previous_tokens_.push_back(sample.token);
      *samples = std::exchange(samples_, {});
    });
    return std::make_unique<Completion>(record(), samples);
  }

 private:
  struct Point final : Event {
    explicit Point(FakeQueue& owner) : queue(owner), operations(owner.finished_ + std::ssize(owner.waiting_)) {}

    bool done() override { return queue.finished_ >= operations; }
    void wait() override { queue.run(operations - queue.finished_); }

    FakeQueue& queue;
    int64_t operations;
  };

  struct Completion final : StepCompletion {
    Completion(std::shared_ptr<Event> point, std::shared_ptr<std::vector<Sample>> results)
        : end(std::move(point)), samples(std::move(results)) {}

    std::vector<Sample> wait() override {
      end->wait();
      return std::move(*samples);
    }

    std::shared_ptr<Event> end;
    std::shared_ptr<std::vector<Sample>> samples;
  };

  bool lazy_ = false;
  std::deque<std::function<void()>> waiting_;
  int64_t finished_ = 0;
  std::vector<Sample> samples_;
  std::vector<TokenId> previous_tokens_;
};

}  // namespace estafet
