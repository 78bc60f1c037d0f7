#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>

#include "base/types.h"

namespace estafet {

// Writes lines to a descriptor on a thread of its own, so that a reader who stops holds up nobody. That thread may
// never return from a write, so a writer must never be destroyed.
class LineWriter {
 public:
  static constexpr size_t kMaxWaitingBytes = size_t{1} << 20U;

  explicit LineWriter(int descriptor);
  ~LineWriter() = delete;

  // Drops the line if too much is waiting. While the reader keeps up, it is written when this returns.
  void write(std::string line);
  // Waits for what is queued, unless the reader has stopped.
  void flush();

  int64_t dropped() const;
  // The lines dropped since this last returned any. 0 while others still wait.
  int64_t take_unreported_drops();

 private:
  [[noreturn]] void run();

  int descriptor_;
  mutable std::mutex mutex_;
  std::condition_variable queued_;
  std::condition_variable emptied_;
  std::deque<std::string> lines_;  // the first is being written
  size_t waiting_bytes_ = 0;
  Time last_progress_;
  Time waits_again_;
  int64_t dropped_ = 0;
  int64_t reported_ = 0;
};

}  // namespace estafet
