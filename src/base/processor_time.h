#pragma once

#include <chrono>
#include <ctime>

#include "base/types.h"

namespace estafet {

// The time that the calling thread has run. Unlike the clock, it does not make quick work look slow on a busy machine.
inline Duration processor_time_of_thread() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace estafet
