#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache/page_pools.h"
#include "transfer/planner.h"
#include "transfer/ticket.h"
#include "transfer/token_hashes.h"

namespace estafet {

// How much of a lease's KV has its final value.
struct Settled {
  int total = 0;
  int tokens = 0;  // reaches the total only with the last step, since a partial tile is written until then
  int layers = 0;  // of the last step, while it runs

  int rows_of(const Part& part) const { return settled_rows(part, part.layer < layers ? total : tokens, total); }
};

// KV that is on offer, from its request's arrival until it is released or expires.
struct Lease {
  std::string name;
  Handover handover = Handover::kPrompt;
  TokenHashes tokens;

  SharedPages pages;     // null while the sequence waits for its own
  bool on_host = false;  // the pages are the staging pool's
  int staged = 0;        // tokens, counted as the settled ones are
  Settled settled;

  std::optional<Time> expiry;  // set once the request has finished
};

// Only the reader that a grant is for knows this of it.
inline std::string grant_key(const std::string& incarnation, const std::string& lease) { return incarnation + lease; }

}  // namespace estafet
