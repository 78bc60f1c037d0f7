#pragma once

#include <span>
#include <vector>

#include "base/picture.h"
#include "checkpoint/vision_config.h"

namespace estafet {

// A picture's patches as a tower's rows, made on the host. Those that merge into one token are neighbours: the tokens
// go row by row, and so do the patches within each. Attention does not mind the order.
class Patches {
 public:
  // Both must outlive it.
  Patches(const TowerConfig& config, const Picture& picture);

  int count() const { return count_of(places_); }
  static int values_of_each(const TowerConfig& config) {
    return Picture::kChannels * config.frames * config.patch_size * config.patch_size;
  }

  // Normalised, in the order of the convolution's weights.
  std::vector<float> pixels(int first, int count) const;
  // From the square `table`, which is stretched over the picture.
  std::vector<float> positions(std::span<const float> table, int first, int count) const;
  // For EncoderOps::rotate(). Half of a head's pairs turn by the patch's row, and half by its column.
  std::vector<float> turns() const;

 private:
  struct Place {
    int row = 0;
    int column = 0;
  };

  const TowerConfig& config_;
  const Picture& picture_;
  int rows_;
  int columns_;
  std::vector<Place> places_;
};

}  // namespace estafet
