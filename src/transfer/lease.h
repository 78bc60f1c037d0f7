#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache/page_pools.h"
#include "transfer/planner.h"
#include "transfer/ticket.h"
#include "transfer/token_hashes.h"

namespace estafet {

// KV that is on offer, from its request's arrival until it is released or expires.
struct Lease {
  std::string name;
  Handover handover = Handover::kPrompt;
  TokenHashes tokens;

  SharedPages pages;     // null while the sequence waits for its own
  bool on_host = false;  // the pages are the staging pool's
  // These reach tokens.tokens only with the last step, since a partial tile is written until then.
  int staged = 0;
  int settled = 0;
  int settled_layers = 0;  // of the last step, while it runs

  std::optional<Time> expiry;  // set once the request has finished

  int settled_rows_of(const Part& part) const {
    return settled_rows(part, part.layer < settled_layers ? tokens.tokens : settled, tokens.tokens);
  }
};

inline CacheView view_of(const CacheLayout& layout, const HeldPages& pages) {
  return {.layout = &layout, .tables = pages.tables()};
}

}  // namespace estafet
