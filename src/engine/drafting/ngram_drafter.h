#pragma once

#include "engine/drafting/drafter.h"

namespace estafet {

// Finds a sequence's last tokens earlier in it, and guesses that it goes on as it did there. The longest match wins,
// and of those the latest.
class NgramDrafter final : public Drafter {
 public:
  NgramDrafter(int shortest_match, int longest_match) : shortest_(shortest_match), longest_(longest_match) {}

  std::vector<Draft> propose(std::span<const DraftRequest> requests) override;

 private:
  Draft look_up(std::span<const TokenId> tokens, int count) const;

  int shortest_;
  int longest_;
};

}  // namespace estafet
