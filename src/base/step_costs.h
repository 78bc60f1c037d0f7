#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace estafet {

// Prompt tokens to compute.
struct PromptWork {
  double tokens = 0;
  double attended = 0;  // the sum of their positions

  static PromptWork between(double begin, double end) { return {end - begin, (end - begin) * (begin + end) / 2}; }

  PromptWork operator+(const PromptWork& other) const { return {tokens + other.tokens, attended + other.attended}; }
  PromptWork operator*(double factor) const { return {tokens * factor, attended * factor}; }
};

struct StepShape {
  double streams = 0;
  double context = 0;  // of all the streams, in tokens
  PromptWork prompts;

  // A chunk of one token is a stream's.
  void add_chunk(int begin, int end);
};

// A step's seconds are the sum of these terms.
struct StepCosts {
  double step = 0;  // to read the weights
  double stream = 0;
  double context_token = 0;
  double prompt_token = 0;
  double attended_token = 0;

  double of_prompts(const PromptWork& work) const {
    return prompt_token * work.tokens + attended_token * work.attended;
  }
  double of_streams(double streams, double context) const { return step + stream * streams + context_token * context; }
  double of(const StepShape& shape) const {
    return of_streams(shape.streams, shape.context) + of_prompts(shape.prompts);
  }
};

// Qwen3-0.6B's shape on two Zen 4 cores, fitted to the speeds of `estafet bench workloads`.
inline constexpr StepCosts kTypicalCpuCosts{31e-3, 5.4e-3, 5.4e-6, 2.7e-3, 0.97e-6};
// Qwen3-8B on an H100, estimated from its bytes and operations at 2.7 TB/s and 400 to 600 TFLOP/s.
inline constexpr StepCosts kTypicalGpuCosts{7e-3, 30e-6, 55e-9, 24e-6, 1.5e-9};

// What an instance can do, as it tells a router.
struct Capacity {
  std::optional<StepCosts> costs;  // once it has run a few steps
  bool on_gpu = false;
  bool transfers = false;  // it can send and receive KV
  int step_tokens = 512;
  int max_streams = 256;
  int64_t cache_tokens = int64_t{1} << 30U;
};

// Learns the costs from the steps that it is told of. It is a Kalman filter on their logarithms, so no cost is ever
// negative, and one that the steps leave open follows the others.
class CostMeter {
 public:
  CostMeter();

  void observe(const StepShape& shape, double seconds);
  std::optional<StepCosts> costs() const;

 private:
  static constexpr int kTerms = 5;
  using Vector = std::array<double, kTerms>;

  Vector costs_;
  std::array<Vector, kTerms> covariance_{};
  int steps_ = 0;  // counted until the costs can be trusted
};

}  // namespace estafet
