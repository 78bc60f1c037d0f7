#include "engine/drafting/model_drafters.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace estafet {
namespace {

constexpr int kDraftBlockSize = 16;
// Sequences resume at any token. One that is far behind catches up over several calls, so streams keep moving.
constexpr SchedulerOptions kDraftScheduling{.max_batched_tokens = 256, .match_unit = 1};
// Each sequence has a state and some partly filled pages, whatever its length.
constexpr int kDraftSequences = 8;

// Steps that are in flight together have different sequences, which must not evict each other.
PageGeometry draft_geometry(const Model& model, int context, int steps_at_once) {
  const std::vector<PartShare> parts = model.cache_parts();
  int block_size = kDraftBlockSize;
  for (const PartShare& share : parts) block_size = std::lcm(block_size, share.part.tokens_per_row);
  const CacheLayout shape = make_layout(parts, {.block_size = block_size});
  const CachePolicy policy(shape, kDraftScheduling.match_unit, kDraftScheduling.lookahead());
  const int64_t budget =
      steps_at_once * (policy.bytes_at_once(context) + kDraftSequences * policy.bytes_at_once(2 * block_size));
  const int64_t smallest_page = std::ranges::min(shape.pools, {}, &PoolLayout::page_bytes).page_bytes;
  return {.block_size = block_size, .pages = static_cast<int>(budget / smallest_page), .budget = budget};
}

}  // namespace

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

ModelDrafter::ModelDrafter(Model& model, int context, int steps_at_once, std::function<Time()> now)
    : context_(context),
      steps_at_once_(steps_at_once),
      now_(std::move(now)),
      cache_(model.allocate_cache(draft_geometry(model, context, steps_at_once))),
      pools_(cache_.layout(), [this](int pool, Range pages) { cache_.discard(pool, pages); }),
      scheduler_(kDraftScheduling, pools_),
      runner_(model, cache_) {}

std::vector<Draft> ModelDrafter::propose(std::span<const DraftRequest> requests) {
  const Time start = now_();
  std::vector<Draft> drafts(requests.size());
  add_sequences(requests);
  for (int round = 1; scheduler_.admitted_count() + scheduler_.waiting_count() > 0; ++round) {
    run_round(requests, drafts);
    for (size_t index = 0; index < requests.size(); ++index) {
      const bool goes_on = count_of(drafts[index].tokens) == round && round < requests[index].order.tokens;
      if (goes_on || !scheduler_.contains(first_id_ + index)) continue;
      scheduler_.remove(first_id_ + index);
      ended_.push_back(first_id_ + index);
    }
  }
  first_id_ += requests.size();
  const Duration share = (now_() - start) / count_of(drafts);
  for (Draft& draft : drafts) draft.time = share;
  return drafts;
}

void ModelDrafter::add_sequences(std::span<const DraftRequest> requests) {
  int64_t room = cache_bytes() / steps_at_once_;
  for (size_t index = 0; index < requests.size(); ++index) {
    const std::vector<TokenId>& tokens = requests[index].tokens;
    const DraftOrder& order = requests[index].order;
    const int longest = count_of(tokens) + order.tokens - 1;
    // A block more, for the page that it resumes from a copy of.
    const int64_t bytes = scheduler_.policy().bytes_at_once(longest + cache_.layout().block_size);
    if (longest > context_ || bytes > room) continue;
    room -= bytes;
    scheduler_.add({.id = first_id_ + index,
                    .chain = TokenChain(tokens),
                    .use = {.prompt_length = count_of(tokens), .scope = order.scope}});
  }
}

void ModelDrafter::run_round(std::span<const DraftRequest> requests, std::span<Draft> drafts) {
  Step step;
  for (Chunk& chunk : scheduler_.next().chunks) {
    StepEntry& entry = step.entries.emplace_back(
        StepEntry{.sequence = chunk.id, .chunk = chunk.tokens, .plan = std::move(chunk.plan)});
    if (entry.plan.afresh) entry.setup = requests[chunk.id - first_id_].setup;
    entry.samples = chunk.tokens.end == count_of(scheduler_.tokens(chunk.id));
  }
  if (step.entries.empty()) return;
  step.ended = std::exchange(ended_, {});
  runner_.forward(step, {});
  runner_.sample(step, {});
  const std::vector<EntryResult> results = runner_.collect(step);
  scheduler_.retire_step();
  for (size_t index = 0; index < results.size(); ++index) {
    const SequenceId id = step.entries[index].sequence;
    for (const Sample& sample : results[index].samples) {
      drafts[id - first_id_].tokens.push_back(sample.token);
      scheduler_.append(id, sample.token);
    }
  }
}

}  // namespace estafet
