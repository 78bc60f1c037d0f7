#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/attention.h"
#include "backend/batch.h"
#include "backend/cache_memory.h"
#include "backend/capabilities.h"
#include "backend/linear.h"
#include "backend/step_queue.h"
#include "backend/tensor.h"

namespace estafet {

class CollectiveOps;
class EncoderOps;
class ExpertOps;
class HiddenOps;
class HyperOps;
class LatentOps;
class RecurrentOps;

// LayerNorm subtracts the mean of the values before it does what an RMS norm does, and may add biases afterwards.
enum class NormKind : uint8_t { kRms, kLayer, kBiasedLayer };

// A norm's gains are (weight + offset) * scale.
struct NormForm {
  float epsilon = 0;
  float offset = 0;
  float scale = 1;
  NormKind kind = NormKind::kRms;
};

// Sharpens attention in a long context: the factor 1 + growth * ln(1 + floor((position + offset) / period)).
struct Temperature {
  float growth = 0;  // 0 is none
  int period = 1;
  int offset = 0;
};

// What happens to each head of each of a step's tokens: the norm over the whole head, the rotation, and then the
// temperature, which multiplies the whole head. Each may be absent.
struct Rotation {
  int head_size = 0;
  const Norm* norm = nullptr;
  const Rope* rope = nullptr;
  int first = 0;             // the rope turns as many elements as it has, from this one on
  bool interleaved = false;  // it turns neighbours together, and not an element of each half
  bool backwards = false;
  Rows rows = Rows::kAll;
  Temperature temperature;
};

// A device. Operations take effect in the order of the calls, and only download() waits for them. One thread at a time
// calls it. A step is plan(), the forward pass, any sample(), and finish_step(). Operations that read neither the batch
// nor the cache may also run between steps, as a vision tower's do.
//
// Shapes that do not fit together are broken invariants, so check a checkpoint first. An operation's input and output
// must not overlap, unless it says so. A tensor may have no rows. Tensors are float32, but for indices and
// Capabilities::product_input.
class Backend : public StepQueue {
 public:
  virtual const Capabilities& capabilities() const = 0;
  // The instruction set and kernel revision. Backends of one arithmetic and dtype give the same bits.
  virtual std::string arithmetic() const = 0;

  // These read their sources before they return, and pass on the sources' errors.
  virtual std::unique_ptr<Linear> load_linear(const LinearSource& source) = 0;
  // Of the kind kRms.
  virtual std::unique_ptr<Norm> load_norm(const TensorSource& weight, const NormForm& form) = 0;
  // Of the other kinds. `biases` is null for kLayer, and the form's scale multiplies them too. The norm serves
  // linear(), and normalize() without `accumulate`.
  virtual std::unique_ptr<Norm> load_layer_norm(const TensorSource& weight, const TensorSource* biases,
                                                const NormForm& form) = 0;
  virtual std::unique_ptr<Values> load_values(const TensorSource& source) = 0;
  // Turns elements i and i + n by position * inverse_frequencies[i], for n frequencies. `scale` multiplies the cosine
  // and the sine.
  virtual std::unique_ptr<Rope> load_rope(std::span<const float> inverse_frequencies, float scale) = 0;
  // Between steps. Every adapter of a backend is given the same linears in the same order, with or without updates.
  virtual std::unique_ptr<LoadedAdapter> load_adapter(std::span<const LinearUpdates> linears) = 0;
  // Of the matrices loaded so far.
  virtual int64_t weight_bytes() const = 0;

  virtual std::vector<Part> cache_parts(const Attention& attention) const = 0;
  // Once, with the parts of every layer in layer order. The memory lives as long as the backend.
  virtual CacheMemory& allocate_cache(std::span<const PartShare> parts, const PageGeometry& geometry) = 0;

  // Starts a step. `batch` and its page tables must stay as they are until the call of finish_step().
  virtual void plan(const Batch& batch) = 0;
  // The activation buffer numbered `slot` (small, from 0, chosen by the caller), grown if need be. Its content is
  // unspecified, and earlier views of that slot are no longer valid.
  virtual Tensor buffer(int slot, int rows, int columns, DType dtype) = 0;
  // Between a tensor and host memory of its dtype, without padding. The host memory is free again when they return.
  virtual void download(Tensor input, void* host) = 0;
  virtual void upload(const void* host, Tensor output) = 0;

  // Looks up the step's tokens. `table`, which may also serve as the output head, has the ids in `held`, and the rows
  // of other tokens are left as they are.
  virtual void embed(const Linear& table, Range held, Tensor output) = 0;
  // As embed(), for the int32 in the one row of `ids`.
  virtual void look_up(const Linear& table, Range held, Tensor ids, Tensor output) = 0;
  virtual void linear(const Linear& weights, Tensor input, Tensor output, const LinearOptions& options) = 0;

  // These work element by element, and their output may be their input.
  // Each group of as many columns as the norm has gains is normalised alone.
  virtual void normalize(const Norm& norm, Tensor input, Tensor output, bool accumulate) = 0;
  virtual void scale(Tensor input, float factor, Tensor output, bool accumulate) = 0;
  // Each column of `gates` serves an equal number of neighbouring columns.
  virtual void multiply_by_sigmoid(Tensor gates, Tensor values) = 0;
  virtual void multiply(Tensor factors, Tensor values) = 0;
  // Replaces each value x with cap * tanh(x / cap).
  virtual void softcap(float cap, Tensor values) = 0;
  // Adds to each of the step's tokens its position's row of `table`, which is as wide. Later positions, which only
  // drafts reach, take the last row.
  virtual void add_positions(const Values& table, Tensor hidden) = 0;

  virtual void rotate(const Rotation& rotation, Tensor heads) = 0;
  virtual void write_cache(const Attention& attention, Tensor keys, Tensor values) = 0;
  // rotate() for the queries and the keys, and then write_cache(), which a device may do in one pass.
  virtual void rotate_and_write_cache(const Attention& attention, const Rotation& of_queries, Tensor queries,
                                      const Rotation& of_keys, Tensor keys, Tensor values) = 0;
  // Causal attention over the cache, which must hold the step's own tokens by now.
  virtual void attend(const Attention& attention, Rows rows, Tensor queries, Tensor output) = 0;

  // Copies the step's output_rows.
  virtual void gather_outputs(Tensor input, Tensor output) = 0;
  // One row for each of `logits`, which it may overwrite. It reads `rows` before it returns.
  virtual void sample(Tensor logits, std::span<const SampleRow> rows) = 0;

  // The operations that only some models need, in groups.
  virtual ExpertOps& experts() const = 0;
  virtual LatentOps& latent() const = 0;
  virtual RecurrentOps& recurrent() const = 0;
  virtual SparseOps& sparse() const = 0;
  virtual HyperOps& hyper() const = 0;
  virtual HiddenOps& hidden() const = 0;
  virtual EncoderOps& encoder() const = 0;
  virtual CollectiveOps& collectives() const = 0;
};

}  // namespace estafet
