#include "cluster/crew.h"

#include <algorithm>
#include <utility>

#include "engine/engine_thread.h"

namespace estafet {

Crew::Crew(RankGroup& group, const Topology& topology, Range replicas)
    : group_(group), topology_(topology), replicas_(replicas), finished_rounds_(topology.ranks_of(replicas).size()) {}

void Crew::start(std::vector<EngineBase*> engines) {
  engines_ = std::move(engines);
  thread_ = repeat_on_thread(
      "estafet-steps", [this] { return take_turn(); }, [this](const std::string& reason) { group_.end(reason); });
}

void Crew::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake();
  thread_ = {};
}

void Crew::wake() {
  {
    const std::scoped_lock lock(mutex_);
    has_news_ = true;
  }
  changed_.notify_one();
}

void Crew::on_step_done(int rank, std::vector<EntryResult> results) {
  {
    const std::scoped_lock lock(mutex_);
    Round& round = rounds_.at(finished_rounds_[rank - topology_.ranks_of(replicas_).begin]++);
    if (topology_.reports_tokens(rank)) {
      round.results[topology_.replica_of(rank) - replicas_.begin] = std::move(results);
    }
    if (--round.unfinished_ranks > 0) return;
  }
  wake();
}

bool Crew::take_turn() {
  {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return has_news_; });
    has_news_ = false;
    if (stopping_) return false;
  }
  while (std::optional<Round> round = take_finished_round()) retire(std::move(*round));
  while (count_of(rounds_) < topology_.stages && launch_round()) {
  }
  return true;
}

std::optional<Crew::Round> Crew::take_finished_round() {
  const std::scoped_lock lock(mutex_);
  if (rounds_.empty() || rounds_.front().unfinished_ranks > 0) return std::nullopt;
  Round round = std::move(rounds_.front());
  rounds_.pop_front();
  for (int& count : finished_rounds_) --count;
  return round;
}

// In a pipeline, a step costs the time by which it follows the one before.
void Crew::retire(Round round) {
  const Time start = std::max(round.start, last_retired_);
  last_retired_ = Clock::now();
  for (size_t index = 0; index < engines_.size(); ++index) {
    const std::optional<Step>& step = round.steps[index];
    if (step) engines_[index]->finish_step(*step, std::move(round.results[index]), start, last_retired_);
  }
}

bool Crew::launch_round() {
  Round round{.results = decltype(Round::results)(engines_.size()),
              .unfinished_ranks = count_of(finished_rounds_),
              .start = Clock::now()};
  for (EngineBase* engine : engines_) round.steps.push_back(engine->take_step());
  if (std::ranges::none_of(round.steps, [](const auto& step) { return step.has_value(); })) return false;

  std::unique_lock lock(mutex_);
  const Round& launched = rounds_.emplace_back(std::move(round));
  lock.unlock();
  for (int replica = replicas_.begin; const std::optional<Step>& step : launched.steps) {
    group_.send(topology_.ranks_of({replica, replica + 1}), step.value_or(Step{}));
    ++replica;
  }
  return true;
}

}  // namespace estafet
