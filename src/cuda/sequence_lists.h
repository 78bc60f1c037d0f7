#pragma once

#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include "cuda/command_queue.h"

namespace estafet::cuda {

// The device's copies of a list that each sequence has and that changes at its end: a page table, or its tokens. A step
// uploads only what is new, so its cost on the host does not grow with the context.
class SequenceLists {
 public:
  explicit SequenceLists(const std::shared_ptr<Device>& device) : memory_(device, MemoryKind::kDevice) {}

  // Nobody says when a sequence ends, so all lists are dropped once most of the memory is of no more use.
  void start_step();

  // How much of its list the device has for certain, if the first `kept` values have not changed.
  int known(uint64_t sequence, int kept) const;
  // The list is up to date once `patches` have been copied. Sequence 0 is not kept. `translate`, if there is
  // one, changes the values on their way.
  Global<const int32_t> update(uint64_t sequence, std::span<const int32_t> values, int kept, CommandQueue& queue,
                               std::vector<DeviceRun>& patches,
                               const std::function<void(std::span<int32_t>)>& translate = {});
  // The device's copies are no longer right.
  void forget() { lists_.clear(); }

 private:
  struct List {
    Global<int32_t> values;
    int size = 0;
    int capacity = 0;
  };

  Arena memory_;
  std::unordered_map<uint64_t, List> lists_;
  size_t step_bytes_ = 0;  // of the lists that this step has used
  size_t most_step_bytes_ = 0;
};

}  // namespace estafet::cuda
