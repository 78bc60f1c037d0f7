#pragma once

#include <optional>
#include <span>

#include "cache/part.h"

namespace estafet {

// Sizes prefill chunks by what earlier steps cost, so that a step which carries streams stays short.
// It is told durations, and reads no clock.
class Pacer {
 public:
  // What is left of one step's allowance for prompts.
  class Allowance {
   public:
    explicit Allowance(std::optional<double> work = std::nullopt) : work_(work) {}

    // How many of `tokens` may run, which are then spent.
    int take(Range tokens);

   private:
    std::optional<double> work_;  // empty is no limit
    bool spent_any_ = false;
  };

  void observe(std::span<const Range> chunks, double seconds);
  Allowance allowance_beside_streams() const;

 private:
  std::optional<double> fastest_stream_step_;
  double seconds_per_work_ = 0;
};

}  // namespace estafet
