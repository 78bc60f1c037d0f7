#include "images/processor.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>
#include <utility>

#include "base/hash.h"

namespace estafet::images {
namespace {

// Both as in transformers.
constexpr int kLongestSmolVlmSide = 4096;
constexpr int kWidestQwenRatio = 200;

constexpr int kMostQwenPixels = 1 << 28;
constexpr std::string_view kAroundImage = "<fake_token_around_image>";

// The other side keeps the ratio, in transformers' arithmetic, and is then adjusted.
template <typename Adjust>
PictureSize with_longest_side(PictureSize size, int longest, const Adjust& adjust) {
  const double ratio = static_cast<double>(size.width) / size.height;
  if (size.width >= size.height) return {longest, std::max(adjust(static_cast<int>(longest / ratio)), 1)};
  return {std::max(adjust(static_cast<int>(longest * ratio)), 1), longest};
}

Picture crop_square(const Picture& picture, int left, int top, int side) {
  Picture square = Picture::blank({side, side});
  for (int y = 0; y < side; ++y) std::copy_n(picture.at(left, top + y), side * Picture::kChannels, square.at(0, y));
  return square;
}

}  // namespace

Processor::Processor(VisionConfig config, ImageTokens tokens) : config_(std::move(config)), tokens_(std::move(tokens)) {
  const Settings& settings = config_.processor;
  const int resample = settings.integer("resample").value_or(0);
  if (resample < 1 || resample > 3) {
    settings.reject("resample", "only 1 (Lanczos), 2 (bilinear) and 3 (bicubic) are supported",
                    ErrorKind::kUnsupported);
  }
  filter_ = static_cast<Filter>(resample);
  read_sizes(settings);
  const bool has_edges = longest_side_ > 0 || (least_pixels_ > 0 && most_pixels_ > 0);
  if (!has_edges && config_.family != VisionFamily::kGemma3) {
    settings.reject("size", "it must have the edges that this processor resizes by");
  }
}

Processor Processor::with(const Settings& overrides) const {
  std::vector<std::string_view> known{"size", "do_resize"};
  if (config_.family == VisionFamily::kSmolVlm) known.insert(known.end(), {"do_image_splitting", "max_image_size"});
  if (config_.family == VisionFamily::kGemma3) known.emplace_back("do_pan_and_scan");
  if (config_.family == VisionFamily::kQwen3Vl) known.insert(known.end(), {"min_pixels", "max_pixels"});
  overrides.require_known_keys(known);
  if (const std::optional<Settings> size = overrides.object("size")) {
    const auto edges = std::to_array<std::string_view>({"longest_edge", "shortest_edge"});
    const auto sides = std::to_array<std::string_view>({"width", "height"});
    size->require_known_keys(config_.family == VisionFamily::kGemma3 ? sides : edges);
  }
  Processor changed = *this;
  changed.read_sizes(overrides);
  return changed;
}

// What the settings leave out stays as it is.
void Processor::read_sizes(const Settings& settings) {
  const auto read = [](const std::optional<Settings>& holder, std::string_view key, int limit, int& value) {
    if (holder && holder->has(key)) value = holder->required_count(key, limit);
  };
  settings.require_flag("do_resize", true);
  const std::optional<Settings> size = settings.object("size");
  if (config_.family == VisionFamily::kSmolVlm) {
    read(size, "longest_edge", 1 << 16, longest_side_);
    splits_ = settings.flag("do_image_splitting").value_or(splits_);
    if (const auto tile = settings.object("max_image_size")) tile->require_number("longest_edge", config_.tile_size);
  } else if (config_.family == VisionFamily::kGemma3) {
    settings.require_flag("do_pan_and_scan", false);
    for (const char* side : {"width", "height"}) {
      if (size) size->require_number(side, config_.tile_size);
    }
  } else {
    read(size, "shortest_edge", kMostQwenPixels, least_pixels_);
    read(size, "longest_edge", kMostQwenPixels, most_pixels_);
    read(settings, "min_pixels", kMostQwenPixels, least_pixels_);
    read(settings, "max_pixels", kMostQwenPixels, most_pixels_);
  }
}

std::string Processor::describe() const {
  return fmt::format("{} {} {} {} {}", static_cast<int>(filter_), longest_side_, splits_, least_pixels_, most_pixels_);
}

std::string Processor::markup() const {
  return config_.family == VisionFamily::kQwen3Vl ? tokens_.start + tokens_.image + tokens_.end : slot();
}

int64_t Processor::count_tokens(PictureSize size) const {
  if (config_.family == VisionFamily::kQwen3Vl) return qwen_size(size).pixels() / token_side() / token_side();
  if (config_.family == VisionFamily::kGemma3 || !splits_) return config_.tile_tokens();
  const int64_t tiles = in_whole_tiles(smolvlm_size(size)).pixels() / config_.tile_size / config_.tile_size;
  return (tiles == 1 ? 1 : tiles + 1) * config_.tile_tokens();
}

TiledImage Processor::cut(Picture picture) const {
  if (config_.family == VisionFamily::kSmolVlm) return cut_as_smolvlm(std::move(picture));
  const bool is_gemma = config_.family == VisionFamily::kGemma3;
  const PictureSize size = is_gemma ? PictureSize{config_.tile_size, config_.tile_size} : qwen_size(picture.size);
  TiledImage image{.text = is_gemma ? "\n\n" + tokens_.start + tokens_.image + tokens_.end + "\n\n" : tokens_.image};
  image.tiles.push_back(make_tile(resize(std::move(picture), size, filter_)));
  return image;
}

Tile Processor::make_tile(Picture picture) const {
  const auto [width, height] = picture.size;
  const Sha256 pixels = sha256({reinterpret_cast<const char*>(picture.bytes.data()), picture.bytes.size()});
  picture.bytes.shrink_to_fit();
  return {std::move(picture),
          {width / token_side(), height / token_side()},
          to_hex(sha256(fmt::format("{} {} {}", width, height, to_hex(pixels))))};
}

// The nearest size in whole tokens, scaled to lie between the two bounds.
PictureSize Processor::qwen_size(PictureSize size) const {
  if (std::max(size.width, size.height) > kWidestQwenRatio * std::min(size.width, size.height)) {
    fail(ErrorKind::kInvalid, "is {} by {} pixels, and this model takes no side over {} times the other", size.width,
         size.height, kWidestQwenRatio);
  }
  const int unit = token_side();
  const auto each_side = [&](const auto& tokens_along) {
    return PictureSize{static_cast<int>(tokens_along(size.width)) * unit,
                       static_cast<int>(tokens_along(size.height)) * unit};
  };
  const auto pixels = static_cast<double>(size.pixels());
  // Python rounds a half to the even number, as nearbyint does.
  const PictureSize nearest = each_side([&](double side) { return std::nearbyint(side / unit); });
  if (nearest.pixels() > most_pixels_) {
    const double excess = std::sqrt(pixels / most_pixels_);
    return each_side([&](double side) { return std::max(std::floor(side / excess / unit), 1.0); });
  }
  if (nearest.pixels() >= least_pixels_) return nearest;
  const double growth = std::sqrt(least_pixels_ / pixels);
  return each_side([&](double side) { return std::ceil(side * growth / unit); });
}

// Small pictures grow to the longest side too.
PictureSize Processor::smolvlm_size(PictureSize size) const {
  const PictureSize scaled = with_longest_side(size, longest_side_, [](int side) { return round_up(side, 2); });
  if (std::max(scaled.width, scaled.height) <= kLongestSmolVlmSide) return scaled;
  return with_longest_side(scaled, kLongestSmolVlmSide, std::identity());
}

PictureSize Processor::in_whole_tiles(PictureSize size) const {
  const auto whole = [&](int side) { return round_up(std::max(side, 1), config_.tile_size); };
  return with_longest_side(size, whole(std::max(size.width, size.height)), whole);
}

// The tiles row by row, and then the whole picture in the size of one.
TiledImage Processor::cut_as_smolvlm(Picture picture) const {
  const int side = config_.tile_size;
  const PictureSize scaled = smolvlm_size(picture.size);
  const PictureSize tiled = splits_ ? in_whole_tiles(scaled) : PictureSize{side, side};
  picture = resize(resize(std::move(picture), scaled, filter_), tiled, filter_);
  TiledImage image;
  if (tiled != PictureSize{side, side}) {
    for (int row = 0; row < tiled.height / side; ++row) {
      for (int column = 0; column < tiled.width / side; ++column) {
        image.tiles.push_back(make_tile(crop_square(picture, column * side, row * side, side)));
        image.text += fmt::format("{}<row_{}_col_{}>{}", kAroundImage, row + 1, column + 1, tokens_.image);
      }
      image.text += '\n';
    }
    image.text += '\n';
  }
  image.tiles.push_back(make_tile(resize(std::move(picture), {side, side}, filter_)));
  image.text += fmt::format("{0}<global-img>{1}{0}", kAroundImage, tokens_.image);
  return image;
}

}  // namespace estafet::images
