#include "images/image_file.h"

#include <libexif/exif-data.h>
#include <png.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string>
#include <utility>

// These two need <cstdio> before them, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "base/error.h"
#include "base/log.h"

// libpng and libjpeg want an error handler that does not return. Ours throw, and the readers' destructors free what the
// libraries hold.
namespace estafet::images {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kExifMark = "Exif\0\0"sv;

struct StoredPicture {
  Picture picture;
  std::string exif;
};

[[noreturn]] void fail_as_damaged(std::string_view format, std::string_view cause) {
  fail(ErrorKind::kInvalid, "is a damaged {} file: {}", format, cause);
}

const uint8_t* bytes_of(std::string_view text) { return reinterpret_cast<const uint8_t*>(text.data()); }

uint8_t multiply_bytes(int first, int second) { return static_cast<uint8_t>((first * second + 127) / 255); }

// `rgb` may be `rgba`.
void lay_over_white(const uint8_t* rgba, int64_t pixels, uint8_t* rgb) {
  for (int64_t pixel = 0; pixel < pixels; ++pixel, rgba += 4) {
    const int alpha = rgba[3];
    for (int channel = 0; channel < 3; ++channel) *rgb++ = multiply_bytes(rgba[channel], alpha) + (255 - alpha);
  }
}

class PngFile {
 public:
  explicit PngFile(std::string_view file) : rest_(file) {
    state_.png = png_create_read_struct(
        PNG_LIBPNG_VER_STRING, nullptr, [](png_structp /*png*/, const char* cause) { fail_as_damaged("PNG", cause); },
        [](png_structp /*png*/, const char* /*warning*/) {});
    state_.info = png_create_info_struct(state_.png);
    if (state_.info == nullptr) throw std::bad_alloc();
    png_set_read_fn(state_.png, &rest_, read_bytes);
    // Text and colour profiles are of no use here, and may unpack to any size.
    png_set_keep_unknown_chunks(state_.png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(state_.png, PNG_HANDLE_CHUNK_AS_DEFAULT, bytes_of("eXIf"), 1);
    png_set_user_limits(state_.png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_read_info(state_.png, state_.info);
  }

  PictureSize size() const {
    return {static_cast<int>(png_get_image_width(state_.png, state_.info)),
            static_cast<int>(png_get_image_height(state_.png, state_.info))};
  }

  StoredPicture decode() const {
    png_structp png = state_.png;
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, state_.info);
    const size_t row_bytes = png_get_rowbytes(png, state_.info);
    Picture picture{size(), std::vector<uint8_t>(row_bytes * size().height)};
    for (int pass = 0; pass < passes; ++pass) {
      for (int row = 0; row < picture.size.height; ++row) png_read_row(png, &picture.bytes[row * row_bytes], nullptr);
    }
    if (png_get_channels(png, state_.info) == 4) {
      lay_over_white(picture.bytes.data(), picture.size.pixels(), picture.bytes.data());
      picture.bytes.resize(picture.size.pixels() * Picture::kChannels);
    }
    return {std::move(picture), read_exif()};
  }

 private:
  struct State {
    png_structp png = nullptr;
    png_infop info = nullptr;

    ~State() { png_destroy_read_struct(&png, &info, nullptr); }
  };

  static void read_bytes(png_structp png, png_bytep destination, size_t count) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
    if (count > rest.size()) fail_as_damaged("PNG", "it is cut short");
    std::memcpy(destination, rest.data(), count);
    rest.remove_prefix(count);
  }

  // It may come after the pixels.
  std::string read_exif() const {
    try {
      png_read_end(state_.png, state_.info);
    } catch (const Error& error) {
      log_debug("An image has all its pixels, but {}", error.what());
    }
    png_uint_32 count = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(state_.png, state_.info, &count, &exif) == 0) return {};
    return {reinterpret_cast<const char*>(exif), count};
  }

  std::string_view rest_;
  State state_;
};

class JpegFile {
 public:
  explicit JpegFile(std::string_view file) {
    jpeg_.err = jpeg_std_error(&errors_);
    errors_.error_exit = refuse;
    // Cameras leave small faults that every viewer passes over. The rest of a file that ends early would be grey.
    errors_.emit_message = [](j_common_ptr jpeg, int /*level*/) {
      if (jpeg->err->msg_code == JWRN_JPEG_EOF) fail_as_damaged("JPEG", "it is cut short");
    };
    jpeg_create_decompress(&jpeg_);
    progress_.progress_monitor = limit_scans;
    jpeg_.progress = &progress_;
    jpeg_mem_src(&jpeg_, bytes_of(file), file.size());
    jpeg_set_marker_processor(&jpeg_, JPEG_APP0 + 1, note_exif);
    jpeg_.client_data = &exif_;
    jpeg_read_header(&jpeg_, TRUE);
  }

  PictureSize size() const { return {static_cast<int>(jpeg_.image_width), static_cast<int>(jpeg_.image_height)}; }

  StoredPicture decode() {
    const bool has_inks = jpeg_.num_components == 4;
    jpeg_.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&jpeg_);
    Picture picture = Picture::blank(size());
    std::vector<uint8_t> inks(has_inks ? 4 * picture.size.width : 0);
    for (int y = 0; y < picture.size.height; ++y) {
      uint8_t* row = has_inks ? inks.data() : picture.at(0, y);
      jpeg_read_scanlines(&jpeg_, &row, 1);
      // Inks are stored inverted, as Photoshop does it.
      for (int x = 0; has_inks && x < picture.size.width; ++x) {
        for (int ink = 0; ink < 3; ++ink) picture.at(x, y)[ink] = multiply_bytes(inks[4 * x + ink], inks[4 * x + 3]);
      }
    }
    return {std::move(picture), std::string(exif_)};
  }

 private:
  // Each scan of a progressive file is a pass over the whole picture, and may take only a few bytes.
  static constexpr int kMostScans = 100;

  struct State : jpeg_decompress_struct {
    State() : jpeg_decompress_struct{} {}
    ~State() { jpeg_destroy_decompress(this); }
  };

  static void refuse(j_common_ptr jpeg) {
    std::array<char, JMSG_LENGTH_MAX> cause{};
    jpeg->err->format_message(jpeg, cause.data());
    fail(ErrorKind::kInvalid, "is a JPEG file that cannot be read: {}", cause.data());
  }

  static void limit_scans(j_common_ptr jpeg) {
    if (reinterpret_cast<j_decompress_ptr>(jpeg)->input_scan_number <= kMostScans) return;
    fail(ErrorKind::kInvalid, "is a JPEG file of more than {} scans", kMostScans);
  }

  // libjpeg's own saving of segments takes quadratic time, and memory for all of them.
  static boolean note_exif(j_decompress_ptr jpeg) {
    const uint8_t* next = jpeg->src->next_input_byte;
    const size_t left = jpeg->src->bytes_in_buffer;
    const size_t length = left < 2 ? 2 : std::max(next[0] * 256 + next[1], 2);
    if (length > left) fail_as_damaged("JPEG", "it is cut short");
    const std::string_view segment(reinterpret_cast<const char*>(next) + 2, length - 2);
    auto& exif = *static_cast<std::string_view*>(jpeg->client_data);
    if (exif.empty() && segment.starts_with(kExifMark)) exif = segment;
    jpeg->src->next_input_byte += length;
    jpeg->src->bytes_in_buffer -= length;
    return TRUE;
  }

  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::string_view exif_;
  State jpeg_;
};

class WebpFile {
 public:
  explicit WebpFile(std::string_view file) : data_{bytes_of(file), file.size()} {
    if (WebPGetInfo(data_.bytes, data_.size, &size_.width, &size_.height) == 0) {
      fail_as_damaged("WebP", "its header cannot be read");
    }
  }

  PictureSize size() const { return size_; }

  // The decoder of animations reads still pictures too.
  StoredPicture decode() const {
    const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(WebPAnimDecoderNew(&data_, nullptr),
                                                                               WebPAnimDecoderDelete);
    WebPAnimInfo info{};
    uint8_t* rgba = nullptr;
    int timestamp = 0;
    if (WebPAnimDecoderGetInfo(decoder.get(), &info) == 0 || std::cmp_not_equal(info.canvas_width, size_.width) ||
        std::cmp_not_equal(info.canvas_height, size_.height) ||
        WebPAnimDecoderGetNext(decoder.get(), &rgba, &timestamp) == 0) {
      fail_as_damaged("WebP", "it is cut short, or its pixels cannot be read");
    }
    StoredPicture stored{Picture::blank(size_)};
    lay_over_white(rgba, size_.pixels(), stored.picture.bytes.data());
    WebPChunkIterator exif{};
    if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &exif) != 0) {
      stored.exif.assign(reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size);
      WebPDemuxReleaseChunkIterator(&exif);
    }
    return stored;
  }

 private:
  WebPData data_;
  PictureSize size_;
};

[[noreturn]] void refuse_other_format(std::string_view file) {
  constexpr auto kMarks = std::to_array<std::pair<std::string_view, std::string_view>>({{"GIF8", "a GIF file"},
                                                                                        {"BM", "a BMP file"},
                                                                                        {"II*", "a TIFF file"},
                                                                                        {"MM\0*"sv, "a TIFF file"},
                                                                                        {"%PDF", "a PDF file"},
                                                                                        {"<", "SVG or a web page"}});
  std::string_view kind = file.empty() ? "empty" : "of an unknown format";
  if (file.size() > 8 && file.substr(4, 4) == "ftyp") kind = "a HEIC file, an AVIF file or a video";
  for (const auto& [mark, name] : kMarks) {
    if (file.starts_with(mark)) kind = name;
  }
  fail(ErrorKind::kUnsupported, "is {}; send a PNG, JPEG or WebP file", kind);
}

template <typename Use>
auto with_image_file(std::string_view file, const Use& use) {
  if (file.starts_with("\x89PNG")) return use(PngFile(file));
  if (file.starts_with("\xff\xd8\xff")) return use(JpegFile(file));
  if (file.size() >= 12 && file.starts_with("RIFF") && file.substr(8, 4) == "WEBP") return use(WebpFile(file));
  refuse_other_format(file);
}

// From 1, which is upright, to 8. What cannot be read counts as upright.
int read_orientation(std::string exif) {
  if (exif.empty()) return 1;
  if (!exif.starts_with(kExifMark)) exif.insert(0, kExifMark);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (!data) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), bytes_of(exif), static_cast<unsigned>(exif.size()));
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->components != 1) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  uint32_t value = 1;
  if (entry->format == EXIF_FORMAT_SHORT && entry->size >= 2) value = exif_get_short(entry->data, order);
  if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4) value = exif_get_long(entry->data, order);
  return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
}

Picture turn_upright(Picture stored, int orientation) {
  if (orientation == 1) return stored;
  const bool transposes = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const auto [width, height] = stored.size;
  Picture upright = Picture::blank(transposes ? PictureSize{height, width} : stored.size);
  for (int y = 0; y < height; ++y) {
    const int down = from_bottom ? height - 1 - y : y;
    for (int x = 0; x < width; ++x) {
      const int across = from_right ? width - 1 - x : x;
      std::copy_n(stored.at(x, y), Picture::kChannels,
                  transposes ? upright.at(down, across) : upright.at(across, down));
    }
  }
  return upright;
}

}  // namespace

PictureSize read_picture_size(std::string_view file) {
  const PictureSize size = with_image_file(file, [](auto&& reader) { return reader.size(); });
  if (std::max(size.width, size.height) > kLongestSide) {
    fail(ErrorKind::kInvalid, "is {} by {} pixels, and the limit for a side is {}", size.width, size.height,
         kLongestSide);
  }
  return size;
}

Picture decode_picture(std::string_view file) {
  StoredPicture stored = with_image_file(file, [](auto&& reader) { return reader.decode(); });
  return turn_upright(std::move(stored.picture), read_orientation(std::move(stored.exif)));
}

}  // namespace estafet::images
