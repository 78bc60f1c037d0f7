#pragma once

#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "backend/batch.h"
#include "backend/cache_memory.h"
#include "backend/step_queue.h"
#include "model/vision/image_encoder.h"

namespace estafet {

class AdapterSites;
class DraftHead;

// Called once the device has been told to write a step's rows for every layer up to `layer`. StepQueue::record() tells
// when they are there. Returning false abandons the step.
using LayerObserver = std::function<bool(int layer)>;

// A loaded model on one backend. One thread at a time calls it. A step is forward(), then sample() or hidden_states()
// on every tensor rank of the last stage, and then queue().finish_step(), which also ends a step that was abandoned.
class Model {
 public:
  virtual ~Model() = default;

  virtual int vocabulary_size() const = 0;
  // Of every layer, whichever stage holds it.
  virtual std::vector<PartShare> cache_parts() const = 0;
  // Once, before the first step. The memory lives as long as the model.
  virtual CacheMemory& allocate_cache(const PageGeometry& geometry) = 0;
  virtual StepQueue& queue() = 0;

  // False if the observer abandoned the step. `batch` must stay as it is until the step's end.
  virtual bool forward(const Batch& batch, const LayerObserver& observer) = 0;
  // One row for each of the step's output_rows.
  virtual void sample(std::span<const SampleRow> rows) = 0;
  // Of the step's output_rows after the final norm, row after row. It waits for the device.
  virtual std::vector<float> hidden_states() = 0;

  // Null unless one was loaded with the model.
  virtual DraftHead* draft_head() { return nullptr; }
  // Null if it takes no adapters.
  virtual const AdapterSites* adapter_sites() const { return nullptr; }

  // Null unless it takes images. The vision tower is loaded after the model, and apart from it.
  ImageEncoder* image_encoder() const { return image_encoder_.get(); }
  void set_image_encoder(std::unique_ptr<ImageEncoder> encoder) { image_encoder_ = std::move(encoder); }

 private:
  std::unique_ptr<ImageEncoder> image_encoder_;
};

}  // namespace estafet
