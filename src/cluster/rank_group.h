#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "cluster/mailbox.h"
#include "cluster/rendezvous.h"

namespace estafet {

// Called on the group's threads. No call may wait for a worker.
class RankListener {
 public:
  virtual ~RankListener() = default;

  virtual void on_step_done(int rank, std::vector<EntryResult> results) = 0;
  virtual void on_report(int rank, const CourierReport& report) = 0;
  // Once. Every worker has been told to leave.
  virtual void on_failure(const std::string& reason) = 0;
  // Whether anything depends on the workers now. They are watched only then, so that an idle group sleeps.
  virtual bool is_busy() const = 0;
};

// The head's connections to its workers. When one is lost, all are let go. Any thread may call it.
class RankGroup {
 public:
  explicit RankGroup(std::vector<Member> members);
  RankGroup(const RankGroup&) = delete;
  RankGroup& operator=(const RankGroup&) = delete;
  ~RankGroup() { disband(); }

  const control::Loaded& loaded(int rank) const { return *links_[rank].member.loaded; }
  // Gives each rank its Start, and connects them with each other. Returns their couriers' addresses.
  std::vector<Endpoint> start(const std::vector<control::Start>& starts, Duration patience);
  // `listener` must last until disband().
  void report_to(RankListener& listener);
  // Sends the workers away, and ends the group's threads.
  void disband();

  // After a failure nothing is sent.
  void send(Range ranks, control::ToWorker message);
  // Never waits. The message goes ahead of the next one that is sent.
  void send_later(Range ranks, control::ToWorker message);
  // The rank's next message of those that the listener does not hear of. Throws kUnavailable after a failure.
  control::ToHead await(int rank, std::optional<Duration> patience = std::nullopt);
  // Ends the group. The first reason stands, and an empty one is no failure.
  void end(const std::string& reason);

 private:
  struct WorkerLink {
    Member member;
    Mailbox<control::ToHead> answers;
    std::atomic<int> unanswered_pings = 0;
    std::jthread reader;
  };

  void read_from(int rank);
  void watch();

  std::deque<WorkerLink> links_;
  std::atomic<RankListener*> listener_ = nullptr;
  std::mutex mutex_;
  std::optional<std::string> end_reason_;
  Mailbox<bool> ended_;
  std::jthread watchdog_;
};

}  // namespace estafet
