#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tiers/tier_task.h"

namespace estafet {

class Disk;

struct TierOptions {
  // As in TransferOptions.
  std::string identity;
  std::string arithmetic;
  bool strict_arithmetic = false;

  int64_t host_bytes = 0;
  std::vector<std::shared_ptr<Disk>> disks;  // in the order in which they are searched
  std::function<std::unique_ptr<TierTaskRunner>(EngineLock)> start_runner;
  bool prompt_only = true;
  // An entry is stored once this many sequences have had it, by a count over the latest `tracked_entries`.
  int store_threshold = 0;
  int tracked_entries = 64000;
  // How far disks may fall behind a modest pace before requests stop waiting for them.
  Duration patience = std::chrono::seconds(2);
  // Writes wait for a disk up to this many bytes, or host_bytes if that is more. Further ones are dropped.
  int64_t backlog_bytes = int64_t{512} << 20U;
};

}  // namespace estafet
