#pragma once

#include <cstdint>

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

}  // namespace estafet
