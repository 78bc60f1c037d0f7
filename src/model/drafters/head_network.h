#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "backend/batch.h"
#include "model/draft_head.h"
#include "model/drafters/head_source.h"
#include "model/family.h"

namespace estafet {

// The served model, as a head sees it. Only its last stage has these weights.
struct HeadTarget {
  const ModelConfig& config;
  const Family& family;
  const DecoderSpec& spec;
  std::shared_ptr<Linear> embedding;
  std::shared_ptr<Linear> head;
  const Norm* final_norm = nullptr;
};

// The layers of one kind of head. Their numbers follow those of the model's layers.
class HeadNetwork {
 public:
  virtual ~HeadNetwork() = default;

  // The model's layers whose input it reads, in ascending order. The number of layers stands for the last one's result.
  virtual const std::vector<int>& tapped_layers() const = 0;
  virtual std::vector<PartShare> cache_parts(const Backend& backend) const = 0;
  // Ends a forward pass of the model, whose tapped states lie side by side.
  virtual void write_cache(Pass& pass, const Batch& batch, Tensor tapped) = 0;
  // As DraftHead::guess().
  virtual std::vector<std::vector<TokenId>> guess(Pass& pass, std::span<const GuessRequest> requests) const = 0;
};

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

// A head's embedding and output projection, which may be the model's.
class HeadVocabulary {
 public:
  // With the model's own tables.
  explicit HeadVocabulary(const HeadTarget& target);
  // With those that a head's checkpoint has. It can guess `guessable` tokens.
  HeadVocabulary(const Loader& loader, const HeadTarget& target, int hidden_size, int guessable);

  void embed(Pass& pass, Tensor output) const { pass.ranks().embed(*embedding_, tokens_, output); }
  // Ends a step of the head's own, and waits for its guesses: one for each row of `states`. They follow each row's
  // settings and random numbers, as the model's tokens will. A head with only some of the tokens takes the likeliest.
  std::vector<TokenId> choose(Pass& pass, Tensor states, std::vector<SampleRow> rows) const;

 private:
  void load_ids(const Loader& loader);

  int tokens_;
  int guessable_;
  std::shared_ptr<Linear> embedding_;
  std::shared_ptr<Linear> head_;
  std::vector<TokenId> ids_;  // of the guessable tokens, unless they are all
};

// In these `loader` is at the root of the head's checkpoint.
std::unique_ptr<HeadNetwork> load_mtp_head(const Loader& loader, const HeadTarget& target);
std::unique_ptr<HeadNetwork> load_eagle_head(const Loader& loader, const ModelConfig& config, const HeadTarget& target);
std::unique_ptr<HeadNetwork> load_eagle3_head(const Loader& loader, const ModelConfig& config,
                                              const HeadTarget& target);
std::unique_ptr<HeadNetwork> load_dflash_head(const Loader& loader, const ModelConfig& config,
                                              const HeadTarget& target);

// Whether load_mtp_head() knows the family, and finds a head among the tensors.
bool has_mtp_head(const Loader& loader, const Family& family, const DecoderSpec& spec);

}  // namespace estafet
