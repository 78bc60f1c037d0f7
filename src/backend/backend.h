#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/attention.h"
#include "backend/batch.h"
#include "backend/cache_memory.h"
#include "backend/linear.h"
#include "backend/tensor.h"

namespace estafet {

class ExpertOps;
class LatentOps;
class RecurrentOps;
class SparseOps;
class StreamOps;

// A norm's gains are (weight + offset) * scale.
struct NormForm {
  float epsilon = 0;
  float offset = 0;
  float scale = 1;
};

// What happens to each head of each of a step's tokens: the norm over the whole head, then the rotation.
struct Rotation {
  int head_size = 0;
  const Norm* norm = nullptr;
  const Rope* rope = nullptr;
  int first = 0;             // the rope turns as many elements as it has, from this one on
  bool interleaved = false;  // it turns neighbours together, and not an element of each half
  bool backwards = false;
  Rows rows = Rows::kAll;
};

// A device. Operations take effect in the order of the calls, and only logits(), download() and synchronize() wait for
// them. One thread at a time calls it. Shapes that do not fit together are broken invariants, so check a checkpoint
// first. An operation's input and output must not overlap, unless it says so. A tensor may have no rows.
class Backend {
 public:
  virtual ~Backend() = default;

  // The instruction set and kernel revision. Backends of one arithmetic and dtype give the same bits.
  virtual std::string arithmetic() const = 0;
  // Runs task(0) to task(count - 1) on the host threads, and rethrows the first exception.
  virtual void for_each_on_host(int count, const std::function<void(int)>& task) = 0;

  // These read their sources before they return, and pass on the sources' errors.
  virtual std::unique_ptr<Linear> load_linear(const LinearSource& source) = 0;
  virtual std::unique_ptr<Norm> load_norm(const TensorSource& weight, const NormForm& form) = 0;
  virtual std::unique_ptr<Values> load_values(const TensorSource& source) = 0;
  // Turns elements i and i + n by position * inverse_frequencies[i], for n frequencies. `scale` multiplies the cosine
  // and the sine.
  virtual std::unique_ptr<Rope> load_rope(std::span<const float> inverse_frequencies, float scale) = 0;
  // Of the matrices loaded so far.
  virtual int64_t weight_bytes() const = 0;

  virtual std::vector<Part> cache_parts(const Attention& attention) const = 0;
  // Once, with the parts of every layer in layer order. The memory lives as long as the backend.
  virtual CacheMemory& allocate_cache(std::span<const PartShare> parts, const PageGeometry& geometry) = 0;

  // Starts a step. `batch` and its page tables must stay as they are until the step's last operation.
  virtual void plan(const Batch& batch) = 0;
  // The activation buffer numbered `slot` (small, from 0, chosen by the caller), grown if need be. Its content is
  // unspecified, and earlier views of that slot are no longer valid.
  virtual Tensor buffer(int slot, int rows, int columns) = 0;
  // Between a tensor and host memory without padding.
  virtual void download(Tensor input, float* host) = 0;
  virtual void upload(const float* host, Tensor output) = 0;

  // Some rows of `table`, which may also serve as the output head.
  virtual void embed(const Linear& table, std::span<const TokenId> rows, Tensor output) = 0;
  virtual void linear(const Linear& weights, Tensor input, Tensor output, const LinearOptions& options) = 0;

  // These work element by element, and their output may be their input.
  // Each group of as many columns as the norm has gains is normalised alone.
  virtual void normalize(const Norm& norm, Tensor input, Tensor output, bool accumulate) = 0;
  virtual void scale(Tensor input, float factor, Tensor output, bool accumulate) = 0;
  // Each column of `gates` serves an equal number of neighbouring columns.
  virtual void multiply_by_sigmoid(Tensor gates, Tensor values) = 0;

  virtual void rotate(const Rotation& rotation, Tensor heads) = 0;
  virtual void write_cache(const Attention& attention, Tensor keys, Tensor values) = 0;
  // Causal attention over the cache, which must hold the step's own tokens by now.
  virtual void attend(const Attention& attention, Rows rows, Tensor queries, Tensor output) = 0;

  // The operations that only some families need, each group in a header of its own.
  virtual ExpertOps& experts() const = 0;
  virtual LatentOps& latent() const = 0;
  virtual RecurrentOps& recurrent() const = 0;
  virtual SparseOps& sparse() const = 0;
  virtual StreamOps& streams() const = 0;

  // Copies the step's output_rows.
  virtual void gather_outputs(Tensor input, Tensor output) = 0;
  // As linear(), but into host memory, without padding. The caller may change it; it is valid until the next call.
  virtual std::span<float> logits(const Linear& head, const Norm* input_norm, Tensor input) = 0;
  // Waits for the operations so far, after which CacheMemory shows what they wrote.
  virtual void synchronize() = 0;
};

}  // namespace estafet
