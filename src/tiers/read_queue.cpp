#include "tiers/read_queue.h"

#include <algorithm>
#include <utility>

#include "base/log.h"

namespace estafet {

uint64_t ReadQueue::begin(Duration cost, std::function<void()> give_up) {
  awaited_cost_ += cost;
  credit_ += cost;
  awaited_.emplace(next_id_, Awaited{cost, patience_ + awaited_cost_, std::move(give_up)});
  keep_ticking();
  return next_id_++;
}

bool ReadQueue::end(uint64_t id) {
  const auto read = awaited_.extract(id);
  if (!read) {
    --abandoned_;
    return false;
  }
  awaited_cost_ -= read.mapped().cost;
  credit_ = std::min(credit_, patience_ + awaited_cost_);
  return true;
}

void ReadQueue::keep_ticking() {
  if (!std::exchange(ticking_, true)) runner_.post({.kind = TierTaskKind::kTick, .finish = [this] { tick(); }});
}

// The shared credit runs out if the disks are slow throughout. A read's own time runs out if it hangs among quick ones.
void ReadQueue::tick() {
  ticking_ = false;
  if (awaited_.empty()) return;
  Duration least = credit_ -= kTierTaskTick;
  for (auto& [id, read] : awaited_) least = std::min(least, read.time_left -= kTierTaskTick);
  if (least >= Duration::zero()) return keep_ticking();

  log_warning("The fs tier is more than load_timeout behind; requests compute their prompts until it answers");
  abandoned_ += count_of(awaited_);
  awaited_cost_ = {};
  credit_ = patience_;
  for (const auto& [id, read] : std::exchange(awaited_, {})) read.give_up();
}

}  // namespace estafet
