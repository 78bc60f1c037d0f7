#pragma once

#include <pthread.h>

#include <exception>
#include <functional>
#include <string>
#include <thread>
#include <utility>

namespace estafet {

// Runs `round` until it returns false. A failure goes to `on_failure`, so that it ends the requests with its reason
// rather than the process with none.
inline std::jthread repeat_on_thread(const char* name, std::function<bool()> round,
                                     std::function<void(const std::string&)> on_failure) {
  return std::jthread([name, round = std::move(round), on_failure = std::move(on_failure)] {
    pthread_setname_np(pthread_self(), name);
    try {
      while (round()) {
      }
    } catch (const std::exception& error) {
      on_failure(error.what());
    }
  });
}

}  // namespace estafet
