#pragma once

#include <memory>
#include <string>

#include "base/picture.h"
#include "cache/part.h"

namespace estafet {

// A picture that stands in a prompt, or one tile of it. Its tokens all have the model's image id, so whatever reads
// tokens sees ordinary ones.
struct PromptImage {
  Range tokens;
  int columns = 0;         // of its tokens, which go row by row
  bool is_mutual = false;  // they see each other in both directions
  std::string digest;      // of all that decides their embeddings: the pixels, and the tower
  std::shared_ptr<const Picture> picture;
};

}  // namespace estafet
