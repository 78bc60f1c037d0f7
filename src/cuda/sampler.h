#pragma once

#include <span>
#include <vector>

#include "backend/batch.h"
#include "backend/tensor.h"
#include "cuda/sequence_lists.h"

namespace estafet::cuda {

// The results of one call of Sampler::sample(), in pinned memory.
struct SampleLot {
  std::span<const int32_t> tokens;
  std::span<const SampleScore> scores;  // empty if no row is scored
  std::span<const TokenValue> top;
  std::vector<int> top_counts;  // by row; negative where it is not scored

  // Once the step has run.
  void append_to(std::vector<Sample>& samples) const;
};

// Samples on the device, where the tokens also stay for the next step's placeholders.
class Sampler {
 public:
  explicit Sampler(CommandQueue& queue) : queue_(queue), histories_(queue.device()) {}

  void sample(Tensor logits, std::span<const SampleRow> rows);
  std::vector<SampleLot> end_step();

  Global<const int32_t> last_samples() const { return last_samples_.as<const int32_t>(); }
  // Each must be an id or stand for one of the last step's samples.
  void check_tokens(std::span<const TokenId> tokens) const;

 private:
  SampleTask make_task(const SampleRow& row, int vocabulary, std::vector<DeviceRun>& patches);

  CommandQueue& queue_;
  SequenceLists histories_;
  Allocation adjusted_;
  Allocation counts_;
  Allocation last_samples_;
  int last_count_ = 0;
  std::vector<SampleLot> lots_;
  std::vector<Global<int32_t>> lot_tokens_;
};

}  // namespace estafet::cuda
