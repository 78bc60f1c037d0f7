#include "engine/steps/step_images.h"

#include <algorithm>

namespace estafet {
namespace {

Range common_tokens(Range first, Range second) {
  return {std::max(first.begin, second.begin), std::min(first.end, second.end)};
}

}  // namespace

std::vector<PromptImage> images_to_tell(std::span<const PromptImage> images, const StepEntry& entry) {
  std::vector<PromptImage> told;
  for (const PromptImage& image : images) {
    const bool runs = !common_tokens(image.tokens, entry.chunk).empty();
    if (!entry.plan.afresh && !(runs && image.tokens.begin >= entry.chunk.begin)) continue;
    told.push_back(image);
    if (!runs) told.back().picture = nullptr;
  }
  return told;
}

void StepImages::add_to(Batch& batch, const Step& step, ImageEncoder* encoder) {
  for (const SequenceId sequence : step.ended) sequences_.erase(sequence);
  batch.embeddings.clear();
  batch.rope_grid = {};
  bool has_images = false;
  for (int index = 0, row = 0; const StepEntry& entry : step.entries) {
    if (!entry.images.empty()) {
      ESTAFET_CHECK(encoder != nullptr);
      learn(entry, *encoder);
    }
    if (const auto found = sequences_.find(entry.sequence); found != sequences_.end()) {
      has_images = true;
      batch.entries[index].mutual = found->second.mutual;
      add_embeddings(found->second, entry.chunk, row, batch);
    }
    ++index;
    row += entry.chunk.size();
  }
  if (!has_images || !encoder->rope_sections()) return;
  batch.rope_grid.sections = *encoder->rope_sections();
  for (const StepEntry& entry : step.entries) {
    const auto found = sequences_.find(entry.sequence);
    add_places(found != sequences_.end() ? found->second.images : std::span<const Image>(), entry.chunk,
               batch.rope_grid);
  }
}

void StepImages::learn(const StepEntry& entry, ImageEncoder& encoder) {
  Sequence& sequence = sequences_[entry.sequence];
  if (entry.setup) {
    sequence = {.salt = entry.setup->salt};
    for (const PromptImage& image : entry.images) {
      sequence.images.push_back({image.tokens, image.columns});
      if (image.is_mutual) sequence.mutual.push_back(image.tokens);
    }
  }
  for (const PromptImage& image : entry.images) {
    if (!image.picture) continue;
    const auto known = std::ranges::find(sequence.images, image.tokens, &Image::tokens);
    ESTAFET_CHECK(known != sequence.images.end());
    known->encoded = find_or_encode(image, sequence.salt, encoder);
  }
}

// As with KV, a hit must not show one tenant what another has sent.
std::shared_ptr<const EncodedImage> StepImages::find_or_encode(const PromptImage& image, uint64_t salt,
                                                               ImageEncoder& encoder) {
  const std::string key = fmt::format("{:x} {}", salt, image.digest);
  if (auto known = cache_.find(key)) return known;
  auto encoded = std::make_shared<const EncodedImage>(encoder.encode(*image.picture));
  if (!encoded->empty()) cache_.put(key, encoded, std::ssize(*encoded) * std::span(encoded->front()).size_bytes());
  return encoded;
}

void StepImages::add_embeddings(Sequence& sequence, Range chunk, int first_row, Batch& batch) {
  for (auto& [tokens, columns, encoded] : sequence.images) {
    const Range running = common_tokens(tokens, chunk);
    if (running.empty()) {
      encoded = nullptr;
      continue;
    }
    ESTAFET_CHECK(encoded != nullptr);
    for (int layer = 0; const std::vector<float>& values : *encoded) {
      const size_t size = values.size() / tokens.size();
      batch.embeddings.push_back(
          {first_row + running.begin - chunk.begin,
           std::span(values).subspan((running.begin - tokens.begin) * size, running.size() * size), layer++});
    }
  }
}

// An image takes only as many positions as its longer side has tokens, and the text after it goes on from there.
void StepImages::add_places(std::span<const Image> images, Range chunk, RopeGrid& grid) {
  int saved = 0;
  for (int position = chunk.begin; position < chunk.end; ++position) {
    for (; !images.empty() && images.front().tokens.end <= position; images = images.subspan(1)) {
      const int count = images.front().tokens.size();
      saved += count - std::max(images.front().columns, count / images.front().columns);
    }
    if (images.empty() || position < images.front().tokens.begin) {
      grid.positions.insert(grid.positions.end(), RopeGrid::kAxes, position - saved);
      continue;
    }
    const Image& image = images.front();
    const int start = image.tokens.begin - saved;
    const int index = position - image.tokens.begin;
    grid.positions.insert(grid.positions.end(), {start, start + index / image.columns, start + index % image.columns});
  }
}

}  // namespace estafet
