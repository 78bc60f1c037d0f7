#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/batch.h"
#include "backend/cache_memory.h"
#include "base/dtype.h"

namespace estafet {

// A non-owning view of float32 activations in a backend's memory. Only the backend dereferences it.
struct Tensor {
  float* data = nullptr;
  int rows = 0;
  int columns = 0;
  int64_t stride = 0;  // in elements, from one row to the next

  Tensor slice_rows(int first, int count) const { return {data + first * stride, count, columns, stride}; }
  Tensor slice_columns(int first, int count) const { return {data + first, rows, count, stride}; }
};

// Something that a backend has loaded into its own memory and format. Only that backend can use it.
class Loaded {
 public:
  Loaded() = default;
  Loaded(const Loaded&) = delete;
  Loaded& operator=(const Loaded&) = delete;
  virtual ~Loaded() = default;
};

class Linear : public Loaded {};  // a projection, an embedding table, or both at once
class Norm : public Loaded {};    // an RMS norm's weight and epsilon
class Rope : public Loaded {};

struct LinearSource {
  // Each has a row for each output. Their outputs are laid side by side, as for a fused query, key and value.
  std::vector<TensorSource> weights;
  std::vector<TensorSource> biases;  // none, or one vector for each weight
  // The weights are {gate, up}, of one shape, and the output is silu(gate) * up.
  bool gated = false;
  // The indices of the weights whose rounding costs a model most. Quantisation leaves them at least 8 bits.
  std::vector<int> sensitive;
};

struct LinearOptions {
  const Norm* input_norm = nullptr;  // applied on the way in; the input itself is left as it is
  bool accumulate = false;           // adds to the output, as a residual connection does
};

// One layer's grouped-query attention.
struct Attention {
  int layer = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;  // even
  float scale = 1;    // of the scores, usually 1 / sqrt(head_size)
  int window = 0;     // a token sees this many tokens, itself included; 0 is no limit
};

// Which of a step's tokens a tensor has rows for. Once the last layer has written the cache, only outputs matter.
enum class Rows : uint8_t { kAll, kOutputs };

// A device. Operations take effect in the order of the calls, and only logits() and synchronize() wait for them.
// One thread at a time calls it. Shapes that do not fit together are broken invariants, so check a checkpoint first.
// An operation's input and output must not overlap. A tensor may have no rows.
class Backend {
 public:
  virtual ~Backend() = default;

  // The instruction set and kernel revision. Backends of one arithmetic and dtype give the same bits.
  virtual std::string arithmetic() const = 0;
  // Runs task(0) to task(count - 1) on the host threads, and rethrows the first exception.
  virtual void for_each_on_host(int count, const std::function<void(int)>& task) = 0;

  // These read their sources before they return, and pass on the sources' errors.
  virtual std::unique_ptr<Linear> load_linear(const LinearSource& source) = 0;
  virtual std::unique_ptr<Norm> load_norm(const TensorSource& weight, float epsilon) = 0;
  // Turns a head's elements i and i + n by position * inverse_frequencies[i], for n frequencies and heads of 2n.
  // `scale` multiplies the cosine and the sine.
  virtual std::unique_ptr<Rope> load_rope(std::span<const float> inverse_frequencies, float scale) = 0;
  // Of the matrices loaded so far.
  virtual int64_t weight_bytes() const = 0;

  virtual std::vector<Part> cache_parts(const Attention& attention) const = 0;
  // Once, with the parts of every layer in layer order. The memory lives as long as the backend.
  virtual CacheMemory& allocate_cache(std::span<const Part> parts, const PageGeometry& geometry) = 0;

  // Starts a step. `batch` and its page tables must stay as they are until the step's last operation.
  virtual void plan(const Batch& batch) = 0;
  // The activation buffer numbered `slot` (small, from 0, chosen by the caller), grown if need be. Its content is
  // unspecified, and earlier views of that slot are no longer valid.
  virtual Tensor buffer(int slot, int rows, int columns) = 0;

  // The step's tokens' rows of `table`, which may also serve as the output head.
  virtual void embed(const Linear& table, Tensor output) = 0;
  virtual void linear(const Linear& weights, Tensor input, Tensor output, const LinearOptions& options) = 0;
  // In place, for each head of each of the step's tokens: `head_norm` unless it is null, then the rotation.
  virtual void rotate(const Rope& rope, const Norm* head_norm, Tensor heads) = 0;
  virtual void write_cache(const Attention& attention, Tensor keys, Tensor values) = 0;
  // Causal attention over the cache, which must hold the step's own tokens by now.
  virtual void attend(const Attention& attention, Rows rows, Tensor queries, Tensor output) = 0;
  // Copies the step's output_rows.
  virtual void gather_outputs(Tensor input, Tensor output) = 0;
  // As linear(), but into host memory, without padding. The caller may change it; it is valid until the next call.
  virtual std::span<float> logits(const Linear& head, const Norm* input_norm, Tensor input) = 0;
  // Waits for the operations so far, after which CacheMemory shows what they wrote.
  virtual void synchronize() = 0;
};

}  // namespace estafet
