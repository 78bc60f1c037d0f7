#pragma once

#include <cstdint>
#include <vector>

namespace estafet {

struct PictureSize {
  int width = 0;
  int height = 0;

  int64_t pixels() const { return int64_t{width} * height; }
  bool operator==(const PictureSize&) const = default;
};

// Bytes of red, green and blue, row after row from the top, without padding.
struct Picture {
  static constexpr int kChannels = 3;

  PictureSize size;
  std::vector<uint8_t> bytes;

  static Picture blank(PictureSize wanted) { return {wanted, std::vector<uint8_t>(wanted.pixels() * kChannels)}; }

  uint8_t* at(int x, int y) { return bytes.data() + (int64_t{y} * size.width + x) * kChannels; }
  const uint8_t* at(int x, int y) const { return bytes.data() + (int64_t{y} * size.width + x) * kChannels; }
};

}  // namespace estafet
