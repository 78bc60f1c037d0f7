#pragma once

#include <algorithm>
#include <barrier>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <vector>

#include "base/collective.h"
#include "base/error.h"

// Ranks as threads of one process.

namespace estafet {

class ThreadGroup {
 public:
  class Member final : public Collective {
   public:
    Member(ThreadGroup& group, int rank) : group_(group), rank_(rank) {}

    int rank() const override { return rank_; }
    int size() const override { return static_cast<int>(group_.offers_.size()); }

    void all_gather(std::span<std::byte> data, std::span<const int64_t> edges) override {
      meet({data, edges}, [&](int other, const Offer& offer) {
        if (other != rank_) std::ranges::copy(offer.piece(other), data.begin() + edges[other]);
      });
    }

    void all_to_all(std::span<const std::byte> sent, std::span<const int64_t> sent_edges, std::span<std::byte> received,
                    std::span<const int64_t> received_edges) override {
      meet({sent, sent_edges}, [&](int other, const Offer& offer) {
        ESTAFET_CHECK(std::ssize(offer.piece(rank_)) == received_edges[other + 1] - received_edges[other]);
        std::ranges::copy(offer.piece(rank_), received.begin() + received_edges[other]);
      });
    }

   private:
    struct Offer {
      std::span<const std::byte> data;
      std::span<const int64_t> edges;

      std::span<const std::byte> piece(int rank) const { return data.first(edges[rank + 1]).subspan(edges[rank]); }
    };

    template <typename Take>
    void meet(const Offer& offer, const Take& take) {
      group_.offers_[rank_] = &offer;
      group_.barrier_.arrive_and_wait();
      for (int other = 0; other < size(); ++other) take(other, *group_.offers_[other]);
      group_.barrier_.arrive_and_wait();
    }

    friend ThreadGroup;
    ThreadGroup& group_;
    int rank_;
  };

  explicit ThreadGroup(int size) : barrier_(size), offers_(size) {}

 private:
  std::barrier<> barrier_;
  std::vector<const Member::Offer*> offers_;
};

class ThreadPipe final : public Pipe {
 public:
  void send(std::span<const std::byte> message) override {
    const std::scoped_lock lock(mutex_);
    messages_.emplace_back(message.begin(), message.end());
    arrived_.notify_one();
  }

  void receive(std::span<std::byte> message) override {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [this] { return !messages_.empty(); });
    ESTAFET_CHECK(messages_.front().size() == message.size());
    std::ranges::copy(messages_.front(), message.begin());
    messages_.pop_front();
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<std::vector<std::byte>> messages_;
};

}  // namespace estafet
