#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace estafet {

// `count` pieces of `bytes` each. Offsets are relative to the source's and the destination's memory.
struct CopyRun {
  int64_t source = 0;
  int64_t destination = 0;
  int64_t bytes = 0;
  int64_t count = 1;
  int64_t source_stride = 0;
  int64_t destination_stride = 0;
};

// `count` pieces of `bytes` each, to be set to zero.
struct ZeroRun {
  int64_t offset = 0;
  int64_t bytes = 0;
  int64_t count = 1;
  int64_t stride = 0;
};

// Carries out planned runs in host memory. No piece may overlap the one that it is copied to.
void copy_runs(std::span<const CopyRun> runs, const std::byte* source, std::byte* destination);
void zero_runs(std::span<const ZeroRun> runs, std::byte* memory);

}  // namespace estafet
