#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "backend/batch.h"
#include "base/byte_cache.h"
#include "engine/steps/step.h"
#include "model/vision/image_encoder.h"

// An image's way from a request to a batch. Pixels reach a rank only with a chunk that runs some of their tokens, so an
// image whose KV is cached, or came from a peer, is neither sent nor encoded.
namespace estafet {

// What StepEntry::images must hold: the images that begin in the chunk. A sequence that starts afresh gets all of them,
// since they shift its rope positions, but the pixels only of those that the chunk runs.
std::vector<PromptImage> images_to_tell(std::span<const PromptImage> images, const StepEntry& entry);

// A rank's side.
class StepImages {
 public:
  // Completes the step's batch, which then refers to this object. `encoder` may be null if no entry has images.
  void add_to(Batch& batch, const Step& step, ImageEncoder* encoder);

 private:
  struct Image {
    Range tokens;
    int columns = 0;
    std::shared_ptr<const EncodedImage> encoded;  // while chunks run its tokens
  };

  struct Sequence {
    uint64_t salt = 0;
    std::vector<Image> images;
    std::vector<Range> mutual;
  };

  // The same picture after other text, or in a preempted sequence, is not encoded again while it is among these.
  static constexpr int64_t kCacheBytes = int64_t{1} << 28U;

  void learn(const StepEntry& entry, ImageEncoder& encoder);
  std::shared_ptr<const EncodedImage> find_or_encode(const PromptImage& image, uint64_t salt, ImageEncoder& encoder);
  static void add_embeddings(Sequence& sequence, Range chunk, int first_row, Batch& batch);
  static void add_places(std::span<const Image> images, Range chunk, RopeGrid& grid);

  std::unordered_map<SequenceId, Sequence> sequences_;  // those with images
  ByteCache<EncodedImage> cache_{kCacheBytes};
};

}  // namespace estafet
