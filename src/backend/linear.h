#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backend/tensor.h"
#include "base/dtype.h"

// Projections: what they are loaded from, and what quantisation and adapters do to them.
namespace estafet {

// What a backend rounds weights to as it loads them.
enum class Quantization : uint8_t { kNone, kInt8, kInt4 };

constexpr std::string_view name_of(Quantization quantization) {
  if (quantization == Quantization::kNone) return "none";
  return quantization == Quantization::kInt8 ? "int8" : "int4";
}

// g * sigmoid(slope * g + cubic * g^3) * (u + up_offset), where g is the gate capped at `limit`, and u is the up part
// clamped to it. The defaults give silu(gate) * up.
struct Gating {
  float slope = 1;
  float cubic = 0;
  float limit = std::numeric_limits<float>::infinity();
  float up_offset = 0;
  bool normal = false;  // the standard normal distribution of g takes the place of the sigmoid
};

// GELU in its tanh form: the slope is 2 * sqrt(2 / pi).
inline constexpr Gating kGeluGating{.slope = 1.5957691216F, .cubic = 1.5957691216F * 0.044715F};
inline constexpr Gating kExactGeluGating{.normal = true};

// A function of each output x of a projection that is not gated. It comes after the bias and before any accumulation.
enum class Activation : uint8_t {
  kNone,
  kSmooth,       // what a Gating does to its gate, without the limit: SiLU, or GELU in either form
  kSquaredRelu,  // max(x, 0)^2. NaN stays NaN
};

// Where a routed expert's projection belongs.
struct ExpertRole {
  int mixture = 0;  // counts the whole model's mixtures, in the order of their layers
  int chosen = 0;   // experts for each token
};

// Weights that show which of a projection's inputs are large, so that rounding can keep its errors from those. They
// have the rows of all ranks, so every rank rounds alike.
struct InputClues {
  // A matrix that takes the same inputs. Training leaves small weights where an input is always large.
  std::optional<TensorSource> reader;
  // Matrices with a row for each input, whose outputs are multiplied to make it. Large rows make massive activations.
  std::vector<TensorSource> writers;
};

// Which rows of a checkpoint's module a weight has, so that an adapter's update of the module can be cut alike.
struct WeightOrigin {
  std::string module;
  int outputs = 0;                        // of the whole module
  std::vector<std::pair<int, int>> rows;  // each from a first row to below a second
};

struct LinearSource {
  // Each has a row for each output. Their outputs are laid side by side, as for a fused query, key and value.
  std::vector<TensorSource> weights;
  std::vector<TensorSource> biases;  // none, or one vector for each weight
  // The weights are {gate, up}, of one shape, and `gating` joins their outputs.
  bool gated = false;
  // The indices of the weights whose rounding costs a model most. Quantisation leaves them at least 8 bits.
  std::vector<int> sensitive;
  Gating gating;
  // Never quantised, as for a router, where a small error picks another expert.
  bool exact = false;
  Activation activation = Activation::kNone;
  std::optional<ExpertRole> expert;  // if it is one of an ExpertBank
  std::vector<TensorSource> wholes;  // the checkpoint's matrices that the weights were cut from, where that is known
  InputClues clues;
  std::vector<WeightOrigin> origins;  // of the first weights, where that is known

  struct Shape {
    int inputs = 0;
    int outputs = 0;  // after any gate
  };

  // Throws kTooLarge if the weights together have more than `longest_side` rows or columns.
  Shape checked_shape(int longest_side) const;
  // What --quantization does to one of the weights. Integer codes that are as narrow as was asked for keep their
  // values.
  Quantization rounding_of(int index, Quantization asked) const;
};

// Whether both are plain, or both have codes of one form and order, so that they can be held as one matrix.
bool stored_alike(const TensorSource& first, const TensorSource& second);

struct LinearOptions {
  const Norm* input_norm = nullptr;  // applied on the way in; the input itself is left as it is
  bool accumulate = false;           // adds to the output, as a residual connection does
};

// Adds up * (down * input) to neighbouring sums of a linear, before any gate or activation. The sums are numbered as
// the rows of LinearSource::weights, one weight after another.
struct LowRankUpdate {
  int first = 0;
  TensorSource down;  // rank x inputs
  TensorSource up;    // sums x rank
};

struct LinearUpdates {
  const Linear* linear = nullptr;
  std::vector<LowRankUpdate> updates;  // in ascending order, and none overlaps another
};

// Backend::linear() applies it to the rows of each BatchEntry that names it. The input of a linear that it changes has
// a row for each of the step's tokens, or for each of its output rows. Its backend outlives it, and it may be
// destroyed once finish_step() has been called for the last step that names it.
class LoadedAdapter : public Loaded {};

}  // namespace estafet
