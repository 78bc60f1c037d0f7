#pragma once

#include <chrono>
#include <ctime>

#include "base/types.h"

namespace estafet {

// That the calling thread has used. Unlike the clock, it does not make quick work look slow on a busy machine.
inline Duration processor_time_of_thread() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace estafet
