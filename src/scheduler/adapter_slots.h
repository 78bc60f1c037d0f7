#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/types.h"

namespace estafet {

// The adapters that the ranks hold, by digest. An admitted sequence keeps its adapter's slot, and a slot that nobody
// keeps still has its adapter until another needs the place.
//
// When they are too few, adapters take turns. A turn is for all the sequences that had arrived when it began, so they
// run together. Later ones join it only while no other adapter waits, so none starves.
class AdapterSlots {
 public:
  explicit AdapterSlots(int count) : slots_(count) {}

  // The slot that a sequence with this adapter could have now. `contested` says that a more urgent one waits for a
  // slot.
  std::optional<int> find(const std::string& adapter, SequenceId sequence, bool contested) const;
  bool in_use(const std::string& adapter) const;
  // `latest` is the highest id that has arrived.
  void take(int slot, const std::string& adapter, SequenceId latest);
  void release(int slot);
  // True once for each adapter that is new to its slot: the ranks must load it before this step.
  bool start_using(int slot);

 private:
  struct Slot {
    std::string adapter;
    int users = 0;
    SequenceId turn_end = 0;
    int64_t released = 0;
    bool loaded = false;
  };

  std::vector<Slot> slots_;
  int64_t releases_ = 0;
};

}  // namespace estafet
