#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "backend/tensor.h"
#include "cache/part.h"

namespace estafet {

inline constexpr int kMaxTaps = 16;

// A causal convolution of each channel alone, over the heads that this rank holds. Its state is its latest inputs.
struct Convolution {
  int layer = 0;
  std::string name;  // of its cache part
  int heads = 0;
  int head_size = 0;
  int taps = 0;      // from 2 to kMaxTaps
  int dilation = 1;  // the tokens from one tap to the next
  bool silu = false;

  int history() const { return (taps - 1) * dilation; }
};

// One layer's states, a matrix of key_size x value_size for each head that this rank holds.
struct Recurrence {
  int layer = 0;
  int heads = 0;
  int key_heads = 0;  // of queries and keys. Each serves an equal number of neighbouring heads
  int key_size = 0;
  int value_size = 0;
};

inline constexpr std::string_view kStatePart = "state";
inline constexpr int kStripColumns = 32;

// Cells are float32, and the same on every device. A convolution's has a row of one head's channels for each token of
// the history, the oldest first. A recurrence's has strips of value columns, each with all its rows, and the last
// padded with zeros.
Part state_part(const Convolution& convolution);
Part state_part(const Recurrence& recurrence);

// A token's step is softplus(x + bias) within these limits, and it multiplies the state by exp(-rate * step).
struct DecayForm {
  float least_step = 0;
  float most_step = std::numeric_limits<float>::infinity();
  // With it, the factor is exp(lowest_log * sigmoid(rate * (x + bias))).
  std::optional<float> lowest_log;
};

struct Decay {
  DecayForm form;
  const Values* log_rates = nullptr;  // one for each head
  const Values* biases = nullptr;     // one for each column of RecurrenceInput::steps
};

struct RecurrenceInput {
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor steps;  // DecayForm's x: a column for each head, or in the delta rule perhaps for each of its key channels
};

enum class GateKind : uint8_t { kPlain, kSigmoid, kSilu };

// Tensors have a row for each of the step's tokens. An operation with a state starts from BatchEntry::state and writes
// each of BatchEntry::saves.
class RecurrentOps {
 public:
  virtual ~RecurrentOps() = default;

  // `taps` has a row of channels for each tap, the oldest token's first. `bias` may be null.
  virtual void convolve(const Convolution& convolution, const Values& taps, const Values* bias, Tensor input,
                        Tensor output) = 0;
  // After its decay, S += k (v - k S) sigmoid(strength), and the output is q S / sqrt(key_size). Queries and keys are
  // brought to unit length first. `strengths` has a column for each head.
  virtual void delta_rule(const Recurrence& recurrence, const Decay& decay, const RecurrenceInput& input,
                          Tensor strengths, Tensor output) = 0;
  // Mamba2's: after its decay, S += k v step, and the output is q S + skip v. `skips` has one for each head.
  virtual void scan(const Recurrence& recurrence, const Decay& decay, const RecurrenceInput& input, const Values& skips,
                    Tensor output) = 0;
  // Multiplies each value by a function of its gate. Any number of rows will do.
  virtual void gate(GateKind kind, Tensor gates, Tensor values) = 0;
};

}  // namespace estafet
