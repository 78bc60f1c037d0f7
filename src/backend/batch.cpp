#include "backend/batch.h"

#include <vector>

namespace estafet {

Sample sample_on_host(std::span<float> logits, const SampleRow& row, std::span<const TokenId> previous) {
  if (row.params == nullptr) return {row.scored, score_token(logits, row.scored, row.top_scores)};
  const std::vector<TokenId> pending = without_placeholders(row.pending, previous);
  return sample_token(logits, *row.params, {row.settled, row.prompt_length, row.choice, row.mask, pending});
}

}  // namespace estafet
