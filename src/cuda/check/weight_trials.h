#pragma once

#include <functional>
#include <vector>

#include "backend/backend.h"
#include "backend/expert_ops.h"
#include "cuda/check/trial.h"

// As trial.h, for quantised weights, experts and adapters.
namespace estafet::cuda {

// Its values are of a size that suits a product, and exact in float32. With `reordered`, it has an activation order.
TensorSource random_codes(const QuantizedForm& form, int rows, int columns, uint64_t seed, bool reordered = false);
// The same values without their codes.
LinearSource without_codes(LinearSource source);

// One projection of some tokens. Each token's row is the same, however many there are.
std::vector<float> run_projection(Backend& backend, const LinearSource& source, int tokens, bool normed = false);
// The first, the last and the middle row of a table.
std::vector<float> run_embedding(Backend& backend, const TensorSource& table);

// A mixture from its router's logits to its sum. Each token's row is the same, however many there are.
class MixtureTrial {
 public:
  struct Shape {
    int experts = 0;
    int width = 0;
    int size = 0;  // of an expert's inner projection
    Routing routing;
    bool extras = false;  // the router's bias and factors, and the experts' biases
    bool by_table = false;
    bool weighs_inputs = false;
    Activation activation = Activation::kNone;  // in place of a gate
    // Makes a matrix of an expert. Without it they are bfloat16.
    std::function<TensorSource(int expert, int rows, int columns, uint64_t seed)> matrix;
  };

  MixtureTrial(Backend& backend, Shape shape);

  // One step of tokens from `first` on.
  std::vector<float> run(int tokens, int first = 0) const;

 private:
  LinearSource projection(int expert, bool inner) const;

  Backend& backend_;
  Shape shape_;
  std::unique_ptr<Values> bias_;
  std::unique_ptr<Values> factors_;
  std::unique_ptr<Values> table_;
  std::vector<std::unique_ptr<Linear>> inner_;
  std::vector<std::unique_ptr<Linear>> down_;
};

// Runs a gated linear, a fused one with biases and one with an activation, on the first `sequences` of three: one of
// the base model, and two with adapters of different ranks. It gives their results row after row, and a row is the
// same however many sequences there are.
std::vector<float> run_adapter_trial(Backend& backend, int sequences);

}  // namespace estafet::cuda
