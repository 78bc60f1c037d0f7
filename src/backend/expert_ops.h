#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "backend/tensor.h"

namespace estafet {

enum class Scoring : uint8_t { kSoftmax, kSigmoid, kRootOfSoftplus };

// How a router's logits become each token's experts and their weights. Ties go to the lowest group and expert.
struct Routing {
  int chosen = 0;  // experts for each token
  Scoring scoring = Scoring::kSoftmax;
  // The experts form equal groups. Only those in the best `kept_groups` are chosen, and a group is as good as the sum
  // of its best `group_leaders`.
  int groups = 1;
  int kept_groups = 1;
  int group_leaders = 2;
  bool normalize = false;  // the chosen scores, so that they sum to 1
  float scale = 1;         // of the weights, after that
  // The experts of the highest logits are chosen, since scores that saturate would tie. There is then no Router::bias.
  bool by_logits = false;
};

struct Router {
  Routing routing;
  const Values* bias = nullptr;     // for each expert: added to its score for choosing, but not to its weight
  const Values* table = nullptr;    // for each token id: its experts, so that the scores only weigh them
  const Values* factors = nullptr;  // for each expert: multiplies its weight, last of all
};

// Each has a row for each token and a column for each choice. A row's experts ascend.
struct Choices {
  Tensor experts;  // their numbers, as int32
  Tensor weights;
};

// The choices of some tokens, in the order of their experts and then of their tokens. A grouped tensor has a row for
// each choice, in that order.
class Grouping : public Loaded {};

// One projection for each expert, all of one shape. They are alike in having biases, a gate or an activation, and may
// differ in how they are quantised.
using ExpertBank = std::span<const std::unique_ptr<Linear>>;

class ExpertOps {
 public:
  virtual ~ExpertOps() = default;

  virtual void route(const Router& router, Rows rows, Tensor logits, const Choices& choices) = 0;
  // `experts` has numbers below `count`.
  virtual std::unique_ptr<Grouping> group(Tensor experts, int count) = 0;

  // Multiplies each choice's input by its expert's projection, with the bits that Backend::linear() gives. The output
  // is grouped. The input has a row for each token,
  virtual void multiply_tokens(const Grouping& grouping, ExpertBank bank, Tensor input, Tensor output) = 0;
  // or is grouped too.
  virtual void multiply_grouped(const Grouping& grouping, ExpertBank bank, Tensor input, Tensor output) = 0;

  // In these two, `weights` is as in Choices, and without it every weight is 1.
  // Copies each token's row for each of its choices, times the choice's weight.
  virtual void spread(const Grouping& grouping, Tensor input, std::optional<Tensor> weights, Tensor grouped) = 0;
  // Adds up each token's weighted results, in the order of its choices.
  virtual void combine(const Grouping& grouping, Tensor grouped, std::optional<Tensor> weights, Tensor output,
                       bool accumulate) = 0;
};

}  // namespace estafet
