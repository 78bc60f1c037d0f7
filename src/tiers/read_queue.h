#pragma once

#include <cstdint>
#include <functional>
#include <map>

#include "tiers/tier_task.h"

namespace estafet {

// Runs what requests await from disks, and gives up on all of it when the disks fall behind. Time is counted in ticks,
// so it leaves out any for which the whole process stood still.
class ReadQueue {
 public:
  ReadQueue(TierTaskRunner& runner, Duration patience) : runner_(runner), patience_(patience), credit_(patience) {}

  // False from when it gives up until the disks have answered.
  bool is_open() const { return abandoned_ == 0; }

  // `work` should take no longer than `cost`. `finish` gets its result, or an empty value once that is given up on.
  template <typename Work, typename Finish>
  void run(Duration cost, Work work, const Finish& finish) {
    using Result = decltype(work());
    const uint64_t id = begin(cost, [finish] { finish(Result{}); });
    runner_.run(TierTaskKind::kRead, std::move(work), [this, id, finish](Result&& result) {
      if (end(id)) finish(std::move(result));
    });
  }

 private:
  struct Awaited {
    Duration cost{};
    Duration time_left{};
    std::function<void()> give_up;
  };

  uint64_t begin(Duration cost, std::function<void()> give_up);
  // False if it was given up on.
  bool end(uint64_t id);
  void keep_ticking();
  void tick();

  TierTaskRunner& runner_;
  Duration patience_;
  Duration credit_;  // what reads have been allowed, less what they took
  Duration awaited_cost_{};
  std::map<uint64_t, Awaited> awaited_;
  uint64_t next_id_ = 0;
  int abandoned_ = 0;
  bool ticking_ = false;
};

}  // namespace estafet
