#include "model/drafters/chained_head.h"

#include <algorithm>
#include <utility>

#include "backend/hidden_ops.h"
#include "model/drafters/head_network.h"

namespace estafet {
namespace {

class ChainedHead final : public HeadNetwork {
 public:
  explicit ChainedHead(ChainedWeights weights)
      : weights_(std::move(weights)), states_{weights_.first_layer + count_of(weights_.layers), weights_.hidden_size} {}

  const std::vector<int>& tapped_layers() const override { return weights_.tapped_layers; }

  std::vector<PartShare> cache_parts(const Backend& backend) const override {
    std::vector<PartShare> shares;
    for (const auto& layer : weights_.layers) {
      std::ranges::move(layer->cache_parts(backend), std::back_inserter(shares));
    }
    shares.push_back({backend.hidden().cache_part(states_), {0, 1}});
    return shares;
  }

  // Every state goes through the cache, so a row is the same wherever its chunk began.
  void write_cache(Pass& pass, const Batch& batch, Tensor tapped) override {
    const Tensor states = pass.buffer(tapped.rows, weights_.hidden_size);
    weights_.read_states(pass, tapped, states);
    pass.backend().hidden().write(states_, states);
    // Only a second layer's rows depend on attention, which must skip position 0.
    if (weights_.layers.size() > 1) {
      own_view_ = batch;
      for (BatchEntry& entry : own_view_.entries) entry.first_seen = 1;
      pass.backend().plan(own_view_);
    }
    run_layers(pass, tapped.rows, /*finishes=*/false);
  }

  std::vector<std::vector<TokenId>> guess(Pass& pass, std::span<const GuessRequest> requests) const override {
    std::vector<std::vector<TokenId>> drafts(requests.size());
    const int longest = std::ranges::max(requests, {}, &GuessRequest::guesses).guesses;
    for (int round = 0; round < longest; ++round) {
      HeadStep step;
      std::vector<SampleRow> rows;
      std::vector<std::vector<TokenId>*> places;
      for (size_t index = 0; index < requests.size(); ++index) {
        const auto& [history, pages, guesses] = requests[index];
        if (round >= guesses) continue;
        std::vector<TokenId>& draft = *places.emplace_back(&drafts[index]);
        const TokenId token = draft.empty() ? history.settled.back() : draft.back();
        step.add(pages, count_of(history.settled) - 1 + round, {&token, 1}).first_seen = 1;
        rows.emplace_back(history).pending = draft;
      }
      const std::vector<TokenId> tokens = guess_once(pass, step.batch, std::move(rows));
      for (size_t index = 0; index < places.size(); ++index) places[index]->push_back(tokens[index]);
    }
    return drafts;
  }

 private:
  // The head's own state goes into the cache for the next guess. The model's next step overwrites it with the real one.
  std::vector<TokenId> guess_once(Pass& pass, const Batch& batch, std::vector<SampleRow> rows) const {
    Backend& backend = pass.backend();
    backend.plan(batch);
    pass.slots().release_all();
    const Tensor residual = run_layers(pass, count_of(rows), /*finishes=*/true);
    pass.slots().release_unkept();
    Tensor normed = residual;
    if (weights_.final_norm) {
      normed = pass.buffer(residual.rows, residual.columns);
      backend.normalize(*weights_.final_norm, residual, normed, /*accumulate=*/false);
    }
    backend.hidden().write(states_, weights_.feeds_back_normed ? normed : residual);
    return weights_.vocabulary.choose(pass, normed, std::move(rows));
  }

  // Returns the residual. Unless it `finishes`, it stops once the cache is written.
  Tensor run_layers(Pass& pass, int rows, bool finishes) const {
    const Tensor residual = pass.buffer(rows, weights_.hidden_size);
    const Tensor pair = pass.buffer(rows, 2 * weights_.hidden_size);
    pass.slots().keep();
    enter(pass, pair, residual);
    for (const auto& layer : weights_.layers) {
      pass.slots().release_unkept();
      const bool reads_pair = !weights_.join && layer == weights_.layers.front();
      const Tensor carried = layer->write_cache(pass, reads_pair ? pair : residual);
      if (finishes || layer != weights_.layers.back()) layer->finish(pass, carried, residual);
    }
    return residual;
  }

  void enter(Pass& pass, Tensor pair, Tensor residual) const {
    Backend& backend = pass.backend();
    const Tensor embedded = pair.slice_columns(0, residual.columns);
    const Tensor state = pair.slice_columns(residual.columns, residual.columns);
    weights_.vocabulary.embed(pass, embedded);
    backend.hidden().read_previous(states_, state);
    if (!weights_.join && !weights_.starts_normed) backend.scale(state, 1, residual, /*accumulate=*/false);
    if (weights_.embedding_norm) backend.normalize(*weights_.embedding_norm, embedded, embedded, /*accumulate=*/false);
    if (weights_.state_norm) backend.normalize(*weights_.state_norm, state, state, /*accumulate=*/false);
    if (weights_.join) {
      weights_.join->run(pass, {pair}, {residual});
    } else if (weights_.starts_normed) {
      backend.scale(state, 1, residual, /*accumulate=*/false);
    }
  }

  ChainedWeights weights_;
  HiddenPart states_;
  Batch own_view_;  // the model's running step, as the head attends
};

}  // namespace

void read_final_states(const HeadTarget& target, ChainedWeights& weights) {
  weights.tapped_layers = {target.spec.layers};
  weights.read_states = [norm = target.final_norm, scale = target.spec.logit_scale](Pass& pass, Tensor tapped,
                                                                                    Tensor states) {
    if (norm != nullptr) pass.backend().normalize(*norm, tapped, tapped, /*accumulate=*/false);
    // The norm's gains include the scale of the logits.
    pass.backend().scale(tapped, norm != nullptr ? 1 / scale : 1, states, /*accumulate=*/false);
  };
}

std::unique_ptr<HeadNetwork> make_chained_head(ChainedWeights weights) {
  return std::make_unique<ChainedHead>(std::move(weights));
}

}  // namespace estafet
