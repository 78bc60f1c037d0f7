#include "cache/copy_run.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace estafet {
namespace {

constexpr int64_t kLineBytes = 64;
constexpr int64_t kChunkBytes = 4096;

struct Chunk {
  const std::byte* source = nullptr;
  std::byte* destination = nullptr;
  int64_t bytes = 0;
};

// The processor's own prefetching starts afresh with each scattered piece, and one core then waits on memory.
void copy_and_prefetch(Chunk chunk, Chunk next) {
  const int64_t both = std::min(chunk.bytes, next.bytes);
  int64_t at = 0;
  for (; at + kLineBytes <= both; at += kLineBytes) {
    __builtin_prefetch(next.source + at, 0, 2);
    __builtin_prefetch(next.destination + at, 0, 2);
    std::memcpy(chunk.destination + at, chunk.source + at, kLineBytes);
  }
  if (at < chunk.bytes) std::memcpy(chunk.destination + at, chunk.source + at, chunk.bytes - at);
}

}  // namespace

void copy_runs(std::span<const CopyRun> runs, const std::byte* source, std::byte* destination) {
  Chunk waiting;
  for (const CopyRun& run : runs) {
    for (int64_t piece = 0; piece < run.count; ++piece) {
      const std::byte* from = source + run.source + piece * run.source_stride;
      std::byte* to = destination + run.destination + piece * run.destination_stride;
      for (int64_t at = 0; at < run.bytes; at += kChunkBytes) {
        const Chunk next{from + at, to + at, std::min(kChunkBytes, run.bytes - at)};
        copy_and_prefetch(std::exchange(waiting, next), next);
      }
    }
  }
  copy_and_prefetch(waiting, {});
}

void zero_runs(std::span<const ZeroRun> runs, std::byte* memory) {
  for (const ZeroRun& run : runs) {
    for (int64_t piece = 0; piece < run.count; ++piece) {
      std::memset(memory + run.offset + piece * run.stride, 0, run.bytes);
    }
  }
}

}  // namespace estafet
