#include "engine/drafting/ngram_drafter.h"

#include <algorithm>

namespace estafet {

std::vector<Draft> NgramDrafter::propose(std::span<const DraftRequest> requests) {
  std::vector<Draft> drafts;
  drafts.reserve(requests.size());
  for (const DraftRequest& request : requests) {
    drafts.push_back(look_up(request.tokens, request.order.tokens));
  }
  return drafts;
}

Draft NgramDrafter::look_up(std::span<const TokenId> tokens, int count) const {
  const int size = count_of(tokens);
  int best_length = shortest_ - 1;
  int best_end = 0;
  for (int end = size - 1; end > best_length && best_length < longest_; --end) {
    const int most = std::min(longest_, end);
    int length = 0;
    while (length < most && tokens[end - 1 - length] == tokens[size - 1 - length]) ++length;
    if (length > best_length) {
      best_length = length;
      best_end = end;
    }
  }
  if (best_end == 0) return {};
  // A match near the end is a repetition, which is guessed to go on.
  Draft draft{.tokens = std::vector<TokenId>(count)};
  for (int index = 0; index < count; ++index) draft.tokens[index] = tokens[best_end + index % (size - best_end)];
  return draft;
}

}  // namespace estafet
