#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "cache/layout.h"

namespace estafet::planner_oracle {

// One rank's cache, and the pages that one sequence has in it.
struct Rank {
  CacheLayout layout;
  std::vector<PageTable> tables;
};

// Parts that share a page table.
struct Pool {
  std::vector<Part> parts;
  int page_tokens = 16;
  int pages_per_block = 1;  // a block's pages have consecutive ids
  AxisOrder order = AxisOrder::kBLHNC;
  int ring_pages = 0;  // 0 if the table does not repeat
  int spare_blocks = 2;
};

struct Instance {
  std::vector<Pool> pools;
  int tensor_ranks = 1;
  int stages = 1;
  int layers = 1;
  // All pools use the same bytes, in slots as large as the largest page. Their page ids are then disjoint.
  bool overlaid = false;
};

// Gives a sequence of `tokens` scattered pages on every rank.
std::vector<Rank> make_ranks(const Instance& instance, int tokens, std::mt19937& random);

// Holds the direct plan, and the route through parcels, to the four invariants, cell by cell. `tokens.begin` of them
// are cached at the destinations.
void expect_exact_transfer(const std::vector<Rank>& sources, const std::vector<Rank>& destinations, Range tokens,
                           std::mt19937& random);

}  // namespace estafet::planner_oracle
