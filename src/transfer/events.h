#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <variant>

#include "base/types.h"

namespace estafet {

// The holder has, or is computing, this many of the sequence's leading tokens.
struct FetchReady {
  SequenceId sequence = 0;
  int tokens = 0;
};

// The fetch starts again, so the sequence must give up its pages until the next FetchReady.
struct FetchRestarted {
  SequenceId sequence = 0;
};

struct FetchFailed {
  SequenceId sequence = 0;
  std::string reason;
};

struct FetchDone {
  SequenceId sequence = 0;
  bool foreign_arithmetic = false;
};

// One completed fetch, or one completed send.
struct FinishedTransfer {
  int64_t bytes = 0;
  int64_t descriptors = 0;
  Duration post_time{};  // until the first parcel
  Duration total_time{};

  // Another that ran beside it.
  void add(const FinishedTransfer& other) {
    bytes += other.bytes;
    descriptors += other.descriptors;
    post_time = std::max(post_time, other.post_time);
    total_time = std::max(total_time, other.total_time);
  }
};

// The peer no longer wants a prompt that is still being computed.
struct OfferUnwanted {
  SequenceId sequence = 0;
};

struct LeaseExpired {
  std::string lease;
};

// A holder could not be told to free its pages, and will keep them until the lease ends.
struct ReleaseLost {};

// What the transfer state machines tell the engine.
using TransferEvent = std::variant<FetchReady, FetchRestarted, FetchFailed, FetchDone, FinishedTransfer, OfferUnwanted,
                                   LeaseExpired, ReleaseLost>;

}  // namespace estafet
