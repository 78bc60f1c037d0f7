#pragma once

#include <string>
#include <vector>

#include "base/picture.h"
#include "checkpoint/vision_config.h"
#include "images/resize.h"

namespace estafet::images {

// The spellings of a VisionConfig's three tokens.
struct ImageTokens {
  std::string image;
  std::string start;
  std::string end;
};

// What the tower takes at one time. Its tokens are consecutive.
struct Tile {
  Picture picture;
  PictureSize tokens;  // across and down
  std::string digest;  // SHA-256 of its size and its pixels
};

struct TiledImage {
  std::vector<Tile> tiles;
  std::string text;  // takes the place of the template's slot, and has the image token once for each tile
};

// Does to a picture what the checkpoint's image processor does, short of normalising its bytes.
class Processor {
 public:
  // Throws an Error that names a setting that is wrong or is not implemented.
  Processor(VisionConfig config, ImageTokens tokens);

  // With some of vLLM's mm_processor_kwargs. It throws likewise.
  Processor with(const Settings& overrides) const;

  // Equal for processors that treat every picture alike.
  std::string describe() const;
  const VisionConfig& config() const { return config_; }
  // The token that a chat template prints for an image, and all that it prints.
  const std::string& slot() const { return config_.family == VisionFamily::kGemma3 ? tokens_.start : tokens_.image; }
  std::string markup() const;

  // Of all tiles. Rotation does not change it. For a shape that the model refuses, it throws an Error whose
  // message goes after the image's name.
  int64_t count_tokens(PictureSize size) const;
  // About how many bytes a token's pixels take.
  int64_t token_bytes() const { return int64_t{token_side()} * token_side() * Picture::kChannels; }
  TiledImage cut(Picture picture) const;

 private:
  int token_side() const { return config_.tower.patch_size * config_.tower.merge; }
  void read_sizes(const Settings& settings);
  Tile make_tile(Picture picture) const;

  PictureSize qwen_size(PictureSize size) const;
  PictureSize smolvlm_size(PictureSize size) const;
  PictureSize in_whole_tiles(PictureSize size) const;
  TiledImage cut_as_smolvlm(Picture picture) const;

  VisionConfig config_;
  ImageTokens tokens_;
  Filter filter_ = Filter::kBilinear;
  int longest_side_ = 0;  // these two are SmolVLM's
  bool splits_ = true;
  int least_pixels_ = 0;  // and these Qwen's
  int most_pixels_ = 0;
};

}  // namespace estafet::images
