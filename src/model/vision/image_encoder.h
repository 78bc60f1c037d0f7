#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/picture.h"

namespace estafet {

// For each of the text model's first layers, a row for each token: see GivenEmbeddings.
using EncodedImage = std::vector<std::vector<float>>;

// A rank's means to turn pictures into the text model's inputs.
class ImageEncoder {
 public:
  virtual ~ImageEncoder() = default;

  // Those of the RopeGrid, if the text model's rope follows the rows and columns of an image.
  virtual std::optional<std::array<int, 2>> rope_sections() const = 0;
  // Between two steps. It waits for the device. A stage whose layers take no images gets nothing.
  virtual EncodedImage encode(const Picture& picture) = 0;
};

}  // namespace estafet
