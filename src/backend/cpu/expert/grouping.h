#pragma once

#include <vector>

#include "backend/expert_ops.h"
#include "cache/part.h"

namespace estafet::cpu {

struct HostGrouping final : Grouping {
  HostGrouping(Tensor experts, int count);

  Range rows_of(int expert) const { return {edges[expert], edges[expert + 1]}; }

  int chosen;               // experts for each token
  std::vector<int> edges;   // between the experts' grouped rows
  std::vector<int> tokens;  // for each grouped row
  std::vector<int> rows;    // the grouped row of each choice, token after token
};

}  // namespace estafet::cpu
