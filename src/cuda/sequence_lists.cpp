#include "cuda/sequence_lists.h"

#include <algorithm>
#include <utility>

#include "base/types.h"

namespace estafet::cuda {

void SequenceLists::start_step() {
  constexpr size_t kNegligibleBytes = size_t{1} << 20U;
  most_step_bytes_ = std::max(most_step_bytes_, std::exchange(step_bytes_, 0));
  if (memory_.taken() <= kNegligibleBytes + 4 * most_step_bytes_) return;
  lists_.clear();
  memory_.reset();
  most_step_bytes_ = 0;
}

int SequenceLists::known(uint64_t sequence, int kept) const {
  const auto found = lists_.find(sequence);
  return found == lists_.end() ? 0 : std::min(kept, found->second.size);
}

Global<const int32_t> SequenceLists::update(uint64_t sequence, std::span<const int32_t> values, int kept,
                                            CommandQueue& queue, std::vector<DeviceRun>& patches,
                                            const std::function<void(std::span<int32_t>)>& translate) {
  constexpr int kLeastCapacity = 64;
  const auto upload = [&](std::span<const int32_t> some) {
    if (!translate) return queue.upload(some, CommandQueue::Upload::kVarying);
    std::vector<int32_t> translated(some.begin(), some.end());
    translate(translated);
    return queue.upload<int32_t>(translated, CommandQueue::Upload::kVarying);
  };
  if (sequence == 0) return upload(values);
  List& list = lists_[sequence];
  if (count_of(values) > list.capacity) {
    const int capacity = std::max(2 * count_of(values), kLeastCapacity);
    list = {.values = {reinterpret_cast<int32_t*>(memory_.take(capacity * sizeof(int32_t)))}, .capacity = capacity};
  }
  step_bytes_ += list.capacity * sizeof(int32_t);
  const int first = std::min({kept, list.size, count_of(values)});
  if (const std::span<const int32_t> tail = values.subspan(first); !tail.empty()) {
    patches.push_back({.source = upload(tail).as<const std::byte>(),
                       .destination = (list.values + first).as<std::byte>(),
                       .bytes = static_cast<int64_t>(tail.size_bytes())});
  }
  list.size = count_of(values);
  return list.values;
}

}  // namespace estafet::cuda
