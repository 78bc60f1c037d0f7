#pragma once

#include <string_view>

#include "base/picture.h"

// Reads PNG, JPEG and WebP files, which their first bytes tell apart. Every Error is the file's fault, and its message
// is a predicate, such as "is a damaged PNG file: ...".
namespace estafet::images {

inline constexpr int kLongestSide = 65535;

// As it is stored, before any rotation. It reads only the header.
PictureSize read_picture_size(std::string_view file);

// Upright by its EXIF orientation, and over white where it is transparent. Of an animation it is the first frame. It
// takes memory by read_picture_size(), so check that first.
Picture decode_picture(std::string_view file);

}  // namespace estafet::images
