#include "engine/drafting/drafter.h"

#include <utility>

namespace estafet {

void add_drafts(Drafter& drafter, const Step& step, std::span<EntryResult> results) {
  std::vector<DraftRequest> requests;
  for (size_t index = 0; index < results.size(); ++index) {
    const StepEntry& entry = step.entries[index];
    if (entry.next_draft.tokens == 0) continue;
    DraftRequest& request = requests.emplace_back(DraftRequest{.entry = &entry, .tokens = entry.tokens});
    request.tokens.resize(entry.known());
    for (const Sample& sample : results[index].samples) request.tokens.push_back(sample.token);
  }
  if (requests.empty()) return;
  std::vector<Draft> drafts = drafter.propose(requests);
  for (size_t index = 0; index < requests.size(); ++index) {
    results[requests[index].entry - step.entries.data()].draft = std::move(drafts.at(index));
  }
}

}  // namespace estafet
