#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "backend/cpu/linear/low_rank.h"
#include "backend/cpu/linear/weights.h"
#include "backend/cpu/step.h"
#include "backend/linear.h"

namespace estafet::cpu {

// Works out what a step's adapters add to the sums of each linear. The linear itself then runs once for all rows.
class Adapters {
 public:
  explicit Adapters(Machine& machine);

  std::unique_ptr<LoadedAdapter> load(std::span<const LinearUpdates> linears);
  void start_step(const Step& step);
  // Forgets the step's adapters, which may be destroyed before the next one starts.
  void end_step();
  // As run_linear() takes them, or null if no row is changed. They last until the next call. `norm` may be null.
  const float* const* addends(const PackedLinear& linear, const NormWeights* norm, Tensor input);

 private:
  // With a rank of 0 it stands for sums that the adapter leaves alone.
  struct Update {
    Range sums;
    int rank = 0;
    const std::byte* down = nullptr;
    const std::byte* up = nullptr;
  };

  struct Packed final : LoadedAdapter {
    MappedMemory memory;
    std::unordered_map<const Linear*, std::vector<Update>> updates;  // each list covers all of the linear's sums
  };

  // The rows that have one adapter.
  struct Group {
    const Packed* adapter = nullptr;
    std::vector<int> rows;
  };

  struct Task {
    const Update* update = nullptr;
    std::span<const int> rows;
    int first_addend = 0;  // its rows' addends follow one another from this row on
  };

  static void group_rows(std::span<const TokenRun> runs, std::vector<Group>& groups);
  void run_task(const Task& task, const NormWeights* norm, Tensor input, Tensor addends, Scratch& scratch) const;

  Machine& machine_;
  LowRankKernel multiply_;
  int step_rows_ = 0;
  std::vector<Group> of_all_rows_;
  std::vector<Group> of_outputs_;
  std::vector<Task> tasks_;
  Scratch addends_;
  std::vector<const float*> addends_by_row_;
  std::vector<Scratch> scratch_by_thread_;
};

}  // namespace estafet::cpu
