#pragma once

#include <memory>
#include <span>
#include <vector>

#include "model/drafters/head_network.h"

namespace estafet {

// The way from tokens into a head, and out of it.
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

}  // namespace estafet
