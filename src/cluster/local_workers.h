#pragma once

#include <deque>
#include <optional>

#include "base/child_process.h"
#include "cache/part.h"

namespace estafet {

// The worker processes of this host. They never outlive this object, nor the thread that made it.
class LocalWorkers {
 public:
  struct Ended {
    int rank = 0;
    ExitStatus status;
  };

  // Runs this executable for each rank, with the arguments of `command` and then --rank.
  LocalWorkers(Range ranks, const ChildOptions& command);

  // One that has ended, and a failed one if there is any.
  std::optional<Ended> find_ended();

 private:
  int first_rank_;
  std::deque<ChildProcess> processes_;
};

}  // namespace estafet
