#include "cache/state_pages.h"

#include <algorithm>

namespace estafet {
namespace {

bool saves_for_handover(const CacheUse& use, const Start& start) {
  return use.sharing == Sharing::kPrompt && start.position() < use.prompt_length - 1;
}

int last_multiple(int tokens, int unit) { return tokens / unit * unit; }

}  // namespace

int StatePages::pages_needed(const CacheUse& use, const Start& start) {
  return 1 + (start.load.empty() ? 0 : 1) + (saves_for_handover(use, start) ? 1 : 0);
}

StatePages::StatePages(PagePools& pools, int pool, int match_unit, const CacheUse& use, const Start& start)
    : pools_(&pools), pool_(pool), unit_(match_unit), use_(use), fork_(start.fork) {
  if (start.position() > 0) {
    PageRef page = start.load.empty() ? PageRef(pools, pool, start.hits[pool].front()) : PageRef::allocate(pools, pool);
    current_ = {.tokens = start.position(), .page = std::move(page), .worth = Worth::kLasting};
    in_flight_.push_back(current_);
  }
  working_ = PageRef::allocate(pools, pool);
  if (saves_for_handover(use, start)) {
    shared_ = {.tokens = use.prompt_length - 1, .page = PageRef::allocate(pools, pool)};
  } else if (use.sharing != Sharing::kNone) {
    shared_ = current_;
  }
}

std::vector<StateSave> StatePages::plan(Range chunk) {
  std::vector<StateSave> saves;
  Saved last;
  for (auto& [tokens, saved] : wanted_in(chunk)) {
    if (!saved.page && !pools_->has_room_in(pool_)) continue;
    if (!saved.page) saved.page = PageRef::allocate(*pools_, pool_);
    saved.tokens = tokens;
    saves.push_back({tokens, saved.page.id()});
    last = saved;
    in_flight_.push_back(std::move(saved));
  }
  if (last.tokens != chunk.end) {
    last = {.tokens = chunk.end, .page = working_};
    saves.push_back({chunk.end, working_.id()});
  }
  in_flight_.push_back({.tokens = chunk.end, .page = std::exchange(current_, std::move(last)).page});
  return saves;
}

std::vector<StateSave> StatePages::plan_draft(Range chunk) {
  std::vector<StateSave> saves;
  saves.reserve(chunk.size());
  for (int tokens = chunk.begin + 1; tokens <= chunk.end; ++tokens) {
    saves.push_back({tokens, drafted_.emplace_back(PageRef::allocate(*pools_, pool_)).id()});
  }
  return saves;
}

std::map<int, StatePages::Saved> StatePages::wanted_in(Range chunk) const {
  std::map<int, Saved> wanted;
  const auto inside = [&](int tokens) { return tokens > chunk.begin && tokens <= chunk.end; };
  if (use_.sharing == Sharing::kPrompt && inside(shared_.tokens)) wanted[shared_.tokens].page = shared_.page;
  const int last_link = last_multiple(chunk.end, TokenChain::kLinkTokens);
  if (use_.sharing == Sharing::kLatest && inside(last_link)) wanted[last_link].shared = true;
  if (!use_.snapshots) return wanted;

  const auto want = [&](int tokens, Worth worth) {
    if (inside(tokens)) wanted[tokens].worth = worth;
  };
  // The latest one serves a preemption, and the conversation's next turn.
  want(last_multiple(chunk.end, round_up(TokenChain::kLinkTokens, unit_)), Worth::kUntilTheNext);
  want(fork_, Worth::kLasting);
  const int end = use_.prompt_length - 1;
  want(last_multiple(end, unit_), Worth::kLasting);
  const int spacing = last_multiple(CachePolicy::kSnapshotSpacing, unit_);
  for (int tokens = last_multiple(end, spacing); tokens > end - CachePolicy::kResumableTail; tokens -= spacing) {
    want(tokens, Worth::kLasting);
  }
  return wanted;
}

void StatePages::retire(const TokenChain& chain, int computed) {
  if (!drafted_.empty()) keep_verified(computed);
  for (; !in_flight_.empty() && in_flight_.front().tokens <= computed; in_flight_.pop_front()) {
    const Saved& saved = in_flight_.front();
    if (saved.worth != Worth::kNone && use_.snapshots) publish(chain, saved);
    if (saved.shared) shared_ = saved;
  }
}

void StatePages::keep_verified(int computed) {
  const int begin = current_.tokens;
  const std::vector<PageRef> pages = std::exchange(drafted_, {});
  for (auto& [tokens, saved] : wanted_in({begin, computed})) {
    saved.tokens = tokens;
    saved.page = pages[tokens - begin - 1];
    in_flight_.push_back(std::move(saved));
  }
  current_ = {.tokens = computed, .page = pages[computed - begin - 1]};
}

void StatePages::publish(const TokenChain& chain, const Saved& saved) {
  const PrefixHash key = use_.key(chain, saved.tokens);
  const bool provisional = saved.worth == Worth::kUntilTheNext;
  pools_->publish(pool_, saved.page.id(), {.key = key, .provisional = provisional});
  if (!provisional) return;
  if (const std::optional<PrefixHash> earlier = std::exchange(latest_snapshot_, key)) pools_->retract(pool_, *earlier);
}

}  // namespace estafet
