#include "images/image_file.h"

#include "fuzzing.h"
#include "images/resize.h"
#include "images/urls.h"

namespace estafet {

void fuzz(std::string_view input) {
  constexpr int64_t kMostPixels = 1 << 18;
  allowing_refusal([&] { images::read_data_url(input); });
  const PictureSize size = images::read_picture_size(input);
  if (size.pixels() > kMostPixels) return;
  Picture picture = images::decode_picture(input);
  ESTAFET_CHECK(picture.size.pixels() == size.pixels() &&
                std::ssize(picture.bytes) == size.pixels() * Picture::kChannels);
  images::resize(std::move(picture), {9, 7}, images::Filter::kLanczos);
}

}  // namespace estafet
