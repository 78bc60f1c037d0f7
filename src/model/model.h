#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backend/batch.h"
#include "backend/cache_memory.h"

namespace estafet {

// Called when the cache holds a step's rows for every layer up to `layer`. Returning false abandons the step.
using LayerObserver = std::function<bool(int layer)>;

// A loaded model on one backend. One thread at a time calls it.
class Model {
 public:
  // The most rows that one call of logits() may ask for, which bounds its memory.
  static constexpr int kMaxLogitRows = 32;

  virtual ~Model() = default;

  virtual int vocabulary_size() const = 0;
  // Of every layer, whichever stage holds it.
  virtual std::vector<PartShare> cache_parts() const = 0;
  // Once, before the first step. The memory lives as long as the model.
  virtual CacheMemory& allocate_cache(const PageGeometry& geometry) = 0;

  // False if the observer abandoned the step.
  virtual bool forward(const Batch& batch, const LayerObserver& observer) = 0;
  // For a range of the last step's output_rows: vocabulary_size() values each, in host memory that the caller may
  // change, valid until the next call. Every tensor rank of the last stage calls it, and no other.
  virtual std::span<float> logits(Range outputs) = 0;

  // Runs task(0) to task(count - 1) on the host threads that steps use.
  virtual void for_each_on_host(int count, const std::function<void(int)>& task) = 0;
};

}  // namespace estafet
