#include "cluster/local_workers.h"

namespace estafet {

LocalWorkers::LocalWorkers(Range ranks, const ChildOptions& command) : first_rank_(ranks.begin) {
  for (int rank = ranks.begin; rank < ranks.end; ++rank) {
    ChildOptions options = command;
    options.args.insert(options.args.end(), {"--rank", std::to_string(rank)});
    processes_.emplace_back(options);
  }
}

std::optional<LocalWorkers::Ended> LocalWorkers::find_ended() {
  std::optional<Ended> ended;
  for (int rank = first_rank_; ChildProcess& process : processes_) {
    const std::optional<ExitStatus> status = process.poll();
    if (status && (!ended || ended->status.succeeded())) ended = {rank, *status};
    ++rank;
  }
  return ended;
}

}  // namespace estafet
