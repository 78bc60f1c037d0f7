#pragma once

#include <deque>
#include <span>

#include "backend/batch.h"
#include "model/draft_head.h"

namespace estafet {

// The batch of one of a head's own steps.
class HeadStep {
 public:
  // `tokens` stand at `position` and after.
  BatchEntry& add(const DraftPages& pages, int position, std::span<const TokenId> tokens) {
    const StateSave& save = saves_.emplace_back(StateSave{position + count_of(tokens), pages.state});
    batch.tokens.insert(batch.tokens.end(), tokens.begin(), tokens.end());
    return batch.entries.emplace_back(BatchEntry{.position = position,
                                                 .count = count_of(tokens),
                                                 .tables = pages.tables,
                                                 .state = pages.state,
                                                 .saves = {&save, pages.state != kNoPage ? 1U : 0U}});
  }

  Batch batch;

 private:
  std::deque<StateSave> saves_;
};

}  // namespace estafet
