#include "engine/drafting/head_drafter.h"

#include <algorithm>

namespace estafet {

std::vector<Draft> HeadDrafter::propose(std::span<const DraftRequest> requests) {
  std::vector<Draft> drafts(requests.size());
  std::vector<GuessRequest> asked;
  std::vector<Draft*> places;
  for (size_t index = 0; index < requests.size(); ++index) {
    const auto& [tokens, order, setup, pages] = requests[index];
    const int guesses = std::min(order.tokens, pages.rows_ahead - 1);
    if (guesses < 1) continue;
    const SampleRow history{.params = setup.sampling.get(),
                            .settled = tokens,
                            .prompt_length = setup.prompt_length,
                            .choice = setup.choice};
    asked.push_back({history, pages, guesses});
    places.push_back(&drafts[index]);
  }
  if (asked.empty()) return drafts;
  const Time start = now_();
  std::vector<std::vector<TokenId>> guessed = head_.guess(asked);
  const Duration share = (now_() - start) / count_of(asked);
  for (size_t index = 0; index < places.size(); ++index) *places[index] = {std::move(guessed.at(index)), share};
  return drafts;
}

}  // namespace estafet
