#include "cache/host_copy.h"

#include <cstring>

namespace estafet {

void copy_runs(std::span<const CopyRun> runs, const std::byte* source, std::byte* destination) {
  for (const CopyRun& run : runs) {
    for (int64_t piece = 0; piece < run.count; ++piece) {
      std::memcpy(destination + run.destination + piece * run.destination_stride,
                  source + run.source + piece * run.source_stride, run.bytes);
    }
  }
}

void zero_runs(std::span<const ZeroRun> runs, std::byte* memory) {
  for (const ZeroRun& run : runs) {
    for (int64_t piece = 0; piece < run.count; ++piece) {
      std::memset(memory + run.offset + piece * run.stride, 0, run.bytes);
    }
  }
}

}  // namespace estafet
