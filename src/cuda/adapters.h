#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "backend/linear.h"
#include "cuda/kernels/adapter_arguments.h"
#include "cuda/products.h"
#include "cuda/step_plan.h"

namespace estafet::cuda {

// Runs the linears that a step's adapters change. The product leaves its bare sums for all rows, and two small kernels
// add the updates and finish them.
class Adapters {
 public:
  Adapters(Backend& backend, CommandQueue& queue, HostCopier& copier, const StepPlan& plan, Products& products)
      : backend_(backend), queue_(queue), copier_(copier), plan_(plan), products_(products) {}

  std::unique_ptr<LoadedAdapter> load(std::span<const LinearUpdates> linears);
  // After the plan's start.
  void start_step();
  // Forgets the step's adapters, which may be destroyed before the next one starts.
  void end_step() { in_step_.clear(); }
  // As Products::run(). False, with nothing done, if none of the step's adapters changes the linear.
  bool run(const DeviceLinear& linear, Tensor input, Tensor output, const LinearOptions& options);

 private:
  struct Resident final : LoadedAdapter {
    struct Place {
      int linear = 0;  // in the list that every adapter is loaded from
      int ranks = 0;
    };

    explicit Resident(CommandQueue& own_queue) : queue(own_queue) {}
    // The step before may still be reading it.
    ~Resident() override { queue.drain(); }

    CommandQueue& queue;
    Allocation memory;  // it starts with an AdaptedLinear for each of that list
    std::unordered_map<const Linear*, Place> places;
  };

  struct Tiles {
    Global<const AdapterTile> on_device;
    int count = 0;
  };

  Tiles upload_tiles(Rows rows);
  Matrix rounded_input(Tensor input, const Norm* norm);
  Tensor bare_sums(const DeviceLinear& linear, Tensor input, const Norm* norm);

  Backend& backend_;
  CommandQueue& queue_;
  HostCopier& copier_;
  const StepPlan& plan_;
  Products& products_;
  std::vector<const Resident*> in_step_;
  Tiles of_all_rows_;
  Tiles of_outputs_;
  DeviceLinear bare_;  // the latest linear, without its epilogue
  Allocation rounded_;
  Allocation reduced_;
  Allocation sums_;
};

}  // namespace estafet::cuda
