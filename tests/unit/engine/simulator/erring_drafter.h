#pragma once

#include <vector>

#include "engine/drafting/model_drafters.h"
#include "engine/simulator/dice.h"
#include "engine/simulator/hashing_model.h"

namespace estafet {

// Drafts with a copy of the served model, which is always right, and then spoils some of the tokens.
class ErringDrafter final : public Drafter {
 public:
  struct Options {
    int context = 1000;
    int wrong_one_in = 0;  // 0 for never
  };

  ErringDrafter(const HashingLayers& layers, const Options& options, Dice& dice)
      : options_(options),
        dice_(dice),
        model_(layers, 0, [] {}),
        drafter_(model_, options.context, 1, [] { return Time{}; }) {}

  std::vector<Draft> propose(std::span<const DraftRequest> requests) override {
    std::vector<Draft> drafts = drafter_.propose(requests);
    for (Draft& draft : drafts) {
      for (TokenId& token : draft.tokens) {
        if (options_.wrong_one_in > 0 && dice_.one_in(options_.wrong_one_in)) token ^= 1;
      }
    }
    return drafts;
  }

 private:
  Options options_;
  Dice& dice_;
  HashingModel model_;
  ModelDrafter drafter_;
};

}  // namespace estafet
