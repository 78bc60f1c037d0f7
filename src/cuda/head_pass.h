#pragma once

#include <map>

#include "backend/backend.h"
#include "cuda/step_plan.h"
#include "cuda/weights.h"

namespace estafet::cuda {

// Gathers a layer's rotations and its cache write into one launch.
class HeadPass {
 public:
  HeadPass(CommandQueue& queue, const StepPlan& plan) : queue_(queue), plan_(plan) {}

  void start_step();
  // As if each token were `lag` positions earlier.
  void rotate(const Rotation& rotation, Tensor heads, int lag = 0);
  void write_cache(const Attention& attention, Tensor keys, Tensor values);
  void write_index(const Attention& attention, Tensor keys);
  // Launches what has been gathered. Every other operation calls it first, which keeps their order.
  void launch();

 private:
  struct Turns {
    Allocation memory;
    bool current = false;
  };

  // Launches the gathered groups first, unless `heads` can join them. With `extend`, a group of these very heads is
  // returned as it is.
  HeadGroup& group_for(Tensor heads, int head_size, Rows rows, bool extend);
  Global<const float> turns_of(const DeviceRope& rope, int lag);

  CommandQueue& queue_;
  const StepPlan& plan_;
  std::map<std::pair<const DeviceRope*, int>, Turns> turns_;  // by rope and lag
  HeadsArguments arguments_;
  int groups_ = 0;
  Rows rows_ = Rows::kAll;
};

}  // namespace estafet::cuda
