#pragma once

#include <cstdint>

#include "base/picture.h"

namespace estafet::images {

// By Pillow's numbers, which a processor's `resample` holds.
enum class Filter : uint8_t { kLanczos = 1, kBilinear = 2, kBicubic = 3 };

// It gives Pillow's bytes, on which the models were trained.
Picture resize(Picture picture, PictureSize size, Filter filter);

}  // namespace estafet::images
