#include "model/drafters/head_network.h"

#include <algorithm>

#include "base/error.h"

namespace estafet {

HeadVocabulary::HeadVocabulary(const HeadTarget& target)
    : tokens_(target.spec.vocabulary_size), guessable_(tokens_), embedding_(target.embedding), head_(target.head) {}

HeadVocabulary::HeadVocabulary(const Loader& loader, const HeadTarget& target, int hidden_size, int guessable)
    : HeadVocabulary(target) {
  guessable_ = guessable;
  const bool may_borrow = hidden_size == target.spec.hidden_size;
  const auto is_stored = [&](const char* name) { return !loader.made_up() && loader.has(name); };
  if (!may_borrow || is_stored("embed_tokens.weight")) {
    embedding_ = loader.token_table("embed_tokens", tokens_, hidden_size);
  }
  if (!may_borrow || guessable_ < tokens_ || is_stored("lm_head.weight")) {
    head_ = loader.token_table("lm_head", guessable_, hidden_size);
  }
  if (guessable_ < tokens_) load_ids(loader);
}

// The id of guessable token i is i + d2t[i].
void HeadVocabulary::load_ids(const Loader& loader) {
  const std::vector<int64_t> offsets = loader.integers("d2t", {guessable_}, tokens_ - guessable_ + 1)(0, guessable_);
  ids_.reserve(guessable_);
  for (const int64_t offset : offsets) ids_.push_back(static_cast<TokenId>(count_of(ids_) + offset));
}

std::vector<TokenId> HeadVocabulary::choose(Pass& pass, Tensor states, std::vector<SampleRow> rows) const {
  static const SamplingParams kGreedy{.temperature = 0};
  if (!ids_.empty()) std::ranges::fill(rows, SampleRow{.params = &kGreedy});
  Backend& backend = pass.backend();
  const Tensor room = pass.buffer(std::min(states.rows, backend.capabilities().logit_rows), guessable_);
  for (int first = 0; first < states.rows; first += room.rows) {
    const Tensor logits = room.slice_rows(0, std::min(room.rows, states.rows - first));
    backend.linear(*head_, states.slice_rows(first, logits.rows), pass.ranks().own_columns(logits), {});
    pass.ranks().gather_columns(logits);
    backend.sample(logits, std::span(rows).subspan(first, logits.rows));
  }
  std::vector<TokenId> tokens;
  tokens.reserve(rows.size());
  for (const Sample& sample : backend.finish_step()->wait()) {
    tokens.push_back(ids_.empty() ? sample.token : ids_.at(sample.token));
  }
  return tokens;
}

}  // namespace estafet
