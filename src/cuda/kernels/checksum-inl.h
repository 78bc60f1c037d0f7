#pragma once

#include "base/hash.h"
#include "cuda/kernels/checksum.h"
#include "cuda/kernels/common-inl.h"

namespace estafet::cuda {

struct Checksum {
  using Arguments = ChecksumArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const int thread = block_index() * kThreads + thread_index();
    uint64_t sum = 0;
    for (int64_t index = thread; 8 * index < arguments.bytes; index += int64_t{block_count()} * kThreads) {
      const int64_t rest = arguments.bytes - 8 * index;
      const uint64_t word = arguments.words[index] & (rest < 8 ? (uint64_t{1} << 8 * rest) - 1 : ~uint64_t{0});
      sum += mix64(word ^ mix64(index + 1));
    }
    sum = sum_of_lanes<kWarpSize>(sum);
    if (lane_index() == 0) arguments.sums[thread / kWarpSize] = sum;
  }
};

}  // namespace estafet::cuda
