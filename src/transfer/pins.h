#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "cache/page_pools.h"

namespace estafet {

// Keeps pages from being reused until every rank's courier has let go of them.
class Pins {
 public:
  explicit Pins(int ranks) : ranks_(ranks) {}

  void add(uint64_t id, SharedPages pages) { pins_[id] = {std::move(pages), ranks_}; }
  // For one rank. True if it was the last.
  bool let_go(uint64_t id) {
    if (--pins_.at(id).ranks > 0) return false;
    pins_.erase(id);
    return true;
  }
  bool empty() const { return pins_.empty(); }

 private:
  struct Pin {
    SharedPages pages;
    int ranks = 0;
  };

  int ranks_;
  std::map<uint64_t, Pin> pins_;
};

}  // namespace estafet
