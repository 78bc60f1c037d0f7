#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "cluster/rank_group.h"
#include "engine/engine_base.h"

namespace estafet {

// Replicas that step together: one, or all if their ranks share experts. A round gives each of them its next step, or
// an empty one, and as many rounds are in flight as a pipeline has stages.
class Crew {
 public:
  Crew(RankGroup& group, const Topology& topology, Range replicas);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() { stop(); }

  // One engine for each replica, which must last until stop().
  void start(std::vector<EngineBase*> engines);
  void stop();

  // An engine may have a step.
  void wake();
  void on_step_done(int rank, std::vector<EntryResult> results);

 private:
  struct Round {
    std::vector<std::optional<Step>> steps;  // by replica, as the results are
    std::vector<std::vector<EntryResult>> results;
    int unfinished_ranks = 0;
    Time start;
  };

  bool take_turn();
  std::optional<Round> take_finished_round();
  void retire(Round round);
  bool launch_round();

  RankGroup& group_;
  Topology topology_;
  Range replicas_;
  std::vector<EngineBase*> engines_;
  Time last_retired_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool has_news_ = true;
  bool stopping_ = false;
  std::deque<Round> rounds_;          // only the crew's thread adds or removes one, or touches its steps
  std::vector<int> finished_rounds_;  // by rank, of those in flight

  std::jthread thread_;
};

}  // namespace estafet
