#include "cache/part.h"

#include <algorithm>

#include "base/types.h"

namespace estafet {
namespace {

int rows_after(const Part& part, int tokens) {
  if (part.retention == Retention::kState) return 1;
  return part.tiled ? ceil_div(tokens, part.tokens_per_row) : tokens / part.tokens_per_row;
}

}  // namespace

std::vector<PartShare> whole_shares(std::span<const Part> parts) {
  std::vector<PartShare> shares;
  for (const Part& part : parts) shares.push_back({part, {0, part.heads}});
  return shares;
}

Range missing_rows(const Part& part, Range tokens) {
  if (tokens.empty()) return {};
  if (part.retention == Retention::kState) return {0, 1};
  int first_token = tokens.begin;
  if (part.retention == Retention::kWindow) first_token = std::max(first_token, tokens.end - part.window);
  return {first_token / part.tokens_per_row, rows_after(part, tokens.end)};
}

bool has_prefix(const Part& part, int total, int tokens) {
  if (tokens == total || part.retention == Retention::kAll) return true;
  return part.retention == Retention::kWindow && total <= part.window;
}

int settled_rows(const Part& part, int computed, int total) {
  if (computed >= total) return rows_after(part, total);
  return part.retention == Retention::kAll ? computed / part.tokens_per_row : 0;
}

}  // namespace estafet
