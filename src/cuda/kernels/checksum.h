#pragma once

#include "cuda/kernels/arguments.h"

namespace estafet::cuda {

inline constexpr KernelId kChecksum = kernel_id("checksum");

// The checksum is the sum of a hash of each word and its place, so it does not depend on how the words are dealt out.
// It goes on the wire.
struct ChecksumArguments {
  Global<const uint64_t> words;  // the last may reach past `bytes`
  Global<uint64_t> sums;         // one for each warp
  int64_t bytes = 0;
};

}  // namespace estafet::cuda
