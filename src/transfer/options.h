#pragma once

#include <algorithm>
#include <chrono>
#include <string>
#include <vector>

#include "base/endpoint.h"
#include "base/types.h"
#include "cache/part.h"

namespace estafet {

// A rank in a process of its own.
struct WorkerCard {
  Endpoint courier;          // as it bound it
  std::vector<Range> heads;  // for each of the model's parts
};

struct TransferOptions {
  std::string engine_id;
  std::string incarnation;  // random for each process
  // A digest of the weights and of every setting that changes KV. It must equal a peer's.
  std::string identity;
  // The instruction set and the kernel revision. A peer's may differ, unless strict_arithmetic is set.
  std::string arithmetic;
  bool strict_arithmetic = false;
  bool recompute_on_failure = true;
  // Of the staging pool, as in a PageGeometry. With no pages, compute pages are offered directly.
  int host_pages = 0;
  int64_t host_budget = 0;
  // How long a prompt's KV is kept, and a peer is waited for, without a heartbeat.
  Duration lease_duration = std::chrono::seconds(30);
  // Push mode: how long a decode leg waits for its prefill leg to arrive.
  Duration registration_timeout = std::chrono::seconds(30);
  Duration conversation_lease_duration = std::chrono::seconds(480);
  int conversation_threshold = 64;  // fewer missing tokens than this are computed, not fetched back
  Duration idle_link_duration = std::chrono::hours(1);
  std::vector<WorkerCard> workers;  // none if the engine's own process is its one rank

  int ranks() const { return std::max(count_of(workers), 1); }
};

}  // namespace estafet
