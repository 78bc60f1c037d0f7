#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/types.h"

namespace estafet::hub {

// Shows one download: as a line that redraws itself on a terminal, and elsewhere as a log line every few seconds.
class Progress {
 public:
  Progress(std::string name, std::optional<int64_t> size, int64_t done);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void update(int64_t done);

 private:
  std::string name_;
  std::optional<int64_t> size_;
  int64_t done_at_start_;
  bool terminal_;
  bool drawn_ = false;
  Time started_ = Clock::now();
  Time shown_ = started_;
};

}  // namespace estafet::hub
