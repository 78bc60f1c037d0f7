#pragma once

#include <cstdint>
#include <vector>

#include "model/layers/pass.h"

namespace estafet {

// Takes one layer's grouped rows to the ranks that hold their experts, and the results back. Every rank of the expert
// group makes the same calls.
class ExpertExchange {
 public:
  // `chosen` has the experts of this rank's tokens.
  ExpertExchange(Pass& pass, Tensor chosen, int experts);

  // Returns the visitors: the rows that any rank, this one included, has for this rank's experts.
  Tensor send(Tensor grouped);
  // One column, which counts from this rank's first expert.
  Tensor experts_of_visitors();
  void send_back(Tensor visitors, Tensor grouped);

 private:
  Pass& pass_;
  std::vector<int64_t> own_edges_{0};  // in rows, between the ranks
  std::vector<int64_t> visitor_edges_{0};
  std::vector<int32_t> visitor_experts_;
};

}  // namespace estafet
