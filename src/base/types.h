#pragma once

#include <chrono>
#include <cstdint>

namespace estafet {

using TokenId = int32_t;

// Names a sequence within one engine. Never reused.
using SequenceId = uint64_t;

// Names one connection to a peer instance. Never reused.
using LinkId = uint64_t;

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

inline double to_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

inline Duration from_seconds(double seconds) {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

template <typename T>
constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

// A container's size as an int. Limits on input keep every count that passes through here far below 2^31.
template <typename Container>
constexpr int count_of(const Container& container) {
  return static_cast<int>(container.size());
}

}  // namespace estafet
