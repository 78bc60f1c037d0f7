#include "backend/cpu/step.h"

#include <algorithm>

#include "base/error.h"

namespace estafet::cpu {
namespace {

std::vector<TokenRun> cut_at_tiles(std::span<const TokenRun> runs) {
  std::vector<TokenRun> pieces;
  for (const TokenRun& run : runs) {
    for (int done = 0; done < run.count; done += pieces.back().count) {
      const int position = run.position + done;
      const int count = std::min(run.count - done, kTileTokens - position % kTileTokens);
      pieces.push_back({run.row + done, position, count, run.entry});
    }
  }
  return pieces;
}

std::vector<TokenRun> select_rows(std::span<const TokenRun> runs, std::span<const int> rows) {
  std::vector<TokenRun> selected;
  int next = 0;
  for (const TokenRun& run : runs) {
    for (; next < count_of(rows) && rows[next] < run.row + run.count; ++next) {
      ESTAFET_CHECK(rows[next] >= run.row);
      if (next > 0 && rows[next] > run.row && rows[next] == rows[next - 1] + 1) {
        ++selected.back().count;
      } else {
        selected.push_back({next, run.position + rows[next] - run.row, 1, run.entry});
      }
    }
  }
  ESTAFET_CHECK(next == count_of(rows));
  return selected;
}

}  // namespace

Step::Step(const Batch& batch, std::span<const TokenId> previous)
    : tokens(without_placeholders(batch.tokens, previous)), output_rows(batch.output_rows) {
  for (const BatchEntry& entry : batch.entries) {
    ESTAFET_CHECK(entry.position >= 0 && entry.count >= 0);
    runs.push_back({count_of(positions), entry.position, entry.count, &entry});
    for (int i = 0; i < entry.count; ++i) positions.push_back(entry.position + i);
  }
  ESTAFET_CHECK(positions.size() == tokens.size());
  tile_runs = cut_at_tiles(runs);
  output_runs = select_rows(runs, output_rows);
}

}  // namespace estafet::cpu
