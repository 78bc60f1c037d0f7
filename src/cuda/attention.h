#pragma once

#include <map>
#include <tuple>

#include "backend/attention.h"
#include "cuda/step_plan.h"

namespace estafet::cuda {

// Deals a step's attention out to blocks. Layers of one shape share the plan.
class AttentionPlanner {
 public:
  // What the partial results may take. Sequences past it fold their spans in place, to the same bits.
  static constexpr int64_t kMostPartialBytes = int64_t{128} << 20U;

  AttentionPlanner(CommandQueue& queue, const StepPlan& plan) : queue_(queue), plan_(plan) {}

  void start_step() { works_.clear(); }
  void attend(const Attention& attention, Rows rows, Tensor queries, Tensor output);

 private:
  struct Tiles {
    Global<const QueryTile> tiles;
    int count = 0;
    int most_queries = 0;
  };

  struct Work {
    Tiles few;   // runs of few queries, whose spans are spread over the GPU
    Tiles many;  // prompts
    int64_t partial_bytes = 0;
  };

  Work make_work(const Attention& attention, Rows rows);
  Tiles upload(std::vector<QueryTile>& tiles);

  CommandQueue& queue_;
  const StepPlan& plan_;
  std::map<std::tuple<int, int, int, int, bool, Rows>, Work> works_;
  Allocation partials_;
};

}  // namespace estafet::cuda
