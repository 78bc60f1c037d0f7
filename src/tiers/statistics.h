#pragma once

#include <cstdint>

namespace estafet {

struct TierStatistics {
  int64_t host_bytes = 0;
  int64_t pending_stores = 0;
  // Since the start.
  int64_t written_bytes = 0;
  int64_t read_bytes = 0;
  int64_t failed_writes = 0;
  int64_t failed_reads = 0;
};

}  // namespace estafet
