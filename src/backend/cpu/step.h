#pragma once

#include <span>
#include <vector>

#include "backend/batch.h"
#include "backend/tensor.h"

namespace estafet::cpu {

// The tokens of one cache cell.
inline constexpr int kTileTokens = 16;

// Consecutive rows of a tensor that are consecutive tokens of one sequence.
struct TokenRun {
  int row = 0;
  int position = 0;
  int count = 0;
  const BatchEntry* entry = nullptr;
};

inline int rows_in(std::span<const TokenRun> runs) { return runs.empty() ? 0 : runs.back().row + runs.back().count; }

// What all layers need to know about a batch.
struct Step {
  Step() = default;
  // `previous` has the tokens that placeholders stand for.
  Step(const Batch& batch, std::span<const TokenId> previous);

  std::span<const TokenRun> runs_of(Rows rows) const { return rows == Rows::kAll ? runs : output_runs; }

  std::vector<TokenId> tokens;
  std::span<const int> output_rows;
  std::vector<int> positions;  // of each row
  std::vector<TokenRun> runs;
  std::vector<TokenRun> tile_runs;    // `runs`, cut at the edges of cache tiles
  std::vector<TokenRun> output_runs;  // over a tensor of the output rows alone
};

}  // namespace estafet::cpu
