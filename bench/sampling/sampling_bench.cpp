// Prints the time that one token's sampling takes over a vocabulary of Qwen's size.

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <string_view>
#include <vector>

#include "base/types.h"
#include "sampling/sampler.h"

namespace estafet {
namespace {

void report(std::string_view name, const std::vector<float>& logits, SamplingParams params) {
  std::vector<double> seconds(201);
  std::vector<float> copy;
  for (double& elapsed : seconds) {
    copy = logits;
    ++params.seed;
    const Time start = Clock::now();
    sample_token(copy, params, {});
    elapsed = to_seconds(Clock::now() - start);
  }
  std::ranges::sort(seconds);
  fmt::print("{:<24}{:6.0f} us\n", name, seconds[seconds.size() / 2] * 1e6);
}

}  // namespace
}  // namespace estafet

int main() {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 3);
  std::vector<float> logits(151'936);
  for (float& logit : logits) logit = normal(random);
  estafet::report("greedy", logits, {.temperature = 0});
  estafet::report("greedy, 5 logprobs", logits, {.temperature = 0, .logprobs = 5});
  estafet::report("temperature 1", logits, {});
  estafet::report("top-p 0.9", logits, {.top_p = 0.9F});
  estafet::report("top-k 20, top-p 0.95", logits, {.top_k = 20, .top_p = 0.95F});
}
