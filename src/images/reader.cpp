#include "images/reader.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "base/hash.h"
#include "images/image_file.h"

namespace estafet::images {
namespace {

// As much as a request's body may have.
constexpr size_t kMostFetchedBytes = size_t{32} << 20U;
// For the files and the tiles of all requests, beside the cache. A small file can give large tiles.
constexpr int64_t kMostHeldBytes = int64_t{2} << 30U;
// A request's limits on pixels and on the time to fetch are this many times an image's.
constexpr int kRequestLimitFactor = 4;

// The other cores are the model's.
int count_decoders() { return std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / 4, 1, 8); }

// Puts the image's name before the message of an Error that `work` throws.
template <typename Work>
auto blaming(const ImageSource& source, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kOverloaded) throw;
    fail(error.kind(), "{} {}", source.name, error.what());
  }
}

}  // namespace

class Reader::HeldBytes {
 public:
  explicit HeldBytes(std::shared_ptr<std::atomic<int64_t>> room) : room_(std::move(room)) {}
  HeldBytes(const HeldBytes&) = delete;
  HeldBytes& operator=(const HeldBytes&) = delete;
  ~HeldBytes() { *room_ += bytes_; }

  void add(int64_t bytes) {
    bytes_ += bytes;
    if (room_->fetch_sub(bytes) < bytes) fail(ErrorKind::kOverloaded, "too many images are waiting; retry later");
  }

 private:
  std::shared_ptr<std::atomic<int64_t>> room_;
  int64_t bytes_ = 0;
};

Reader::Reader(Processor processor, std::string tower_identity, ReaderOptions options)
    : processor_(std::move(processor)),
      tower_identity_(std::move(tower_identity)),
      options_(std::move(options)),
      room_(std::make_shared<std::atomic<int64_t>>(kMostHeldBytes + options_.cache_bytes)),
      decoders_(count_decoders()),
      cache_(options_.cache_bytes) {}

std::vector<SharedImage> Reader::read(const ReadOrder& order, const std::atomic<bool>& abandoned) {
  if (count_of(order.sources) > options_.most_images) {
    fail(ErrorKind::kInvalid, "the request has {} images, and --limit-mm-per-prompt allows {}", order.sources.size(),
         options_.most_images);
  }
  const Processor processor = order.overrides != nullptr ? processor_.with(*order.overrides) : processor_;
  HeldBytes held(room_);
  const std::vector<std::string> files = read_files(order.sources, abandoned, held);
  check_sizes(order, files, processor);
  std::vector<SharedImage> images;
  images.reserve(files.size());
  for (size_t index = 0; index < files.size(); ++index) {
    images.push_back(
        blaming(order.sources[index], [&] { return find_or_cut(files[index], processor, order.scope, abandoned); }));
  }
  return images;
}

std::vector<std::string> Reader::read_files(std::span<const ImageSource> sources, const std::atomic<bool>& abandoned,
                                            HeldBytes& held) const {
  const Time deadline = Clock::now() + kRequestLimitFactor * options_.fetch.timeout;
  FetchOptions fetch = options_.fetch;
  size_t fetched = 0;
  std::vector<std::string> files;
  files.reserve(sources.size());
  for (const ImageSource& source : sources) {
    files.push_back(blaming(source, [&] {
      if (is_data_url(source.url)) return read_data_url(source.url);
      fetch.timeout = std::min(fetch.timeout, deadline - Clock::now());
      std::string file = fetch_url(std::string(source.url), fetch, kMostFetchedBytes - fetched, abandoned);
      fetched += file.size();
      return file;
    }));
    held.add(std::ssize(files.back()));
  }
  return files;
}

void Reader::check_sizes(const ReadOrder& order, std::span<const std::string> files, const Processor& processor) const {
  int64_t pixels = 0;
  int64_t tokens = 0;
  for (size_t index = 0; index < files.size(); ++index) {
    blaming(order.sources[index], [&] {
      const PictureSize size = read_picture_size(files[index]);
      if (size.pixels() > options_.most_pixels) {
        fail(ErrorKind::kInvalid, "is {} by {} pixels, and VLLM_MAX_IMAGE_PIXELS allows {} in all", size.width,
             size.height, options_.most_pixels);
      }
      pixels += size.pixels();
      tokens += processor.count_tokens(size);
    });
  }
  if (pixels > kRequestLimitFactor * options_.most_pixels) {
    fail(ErrorKind::kInvalid, "the request's images have {} pixels, and the limit is {} times VLLM_MAX_IMAGE_PIXELS",
         pixels, kRequestLimitFactor);
  }
  if (tokens > order.most_tokens) {
    fail(ErrorKind::kInvalid,
         "the request's images take {} tokens, too many for this model's maximum context length. Send fewer, make them "
         "smaller with mm_processor_kwargs, or raise --max-model-len",
         tokens);
  }
  if (tokens * processor.token_bytes() > kMostHeldBytes / 2) {
    fail(ErrorKind::kInvalid, "the request's images take more than {} bytes once they are resized", kMostHeldBytes / 2);
  }
}

SharedImage Reader::find_or_cut(const std::string& file, const Processor& processor,
                                std::optional<std::string_view> scope, const std::atomic<bool>& abandoned) {
  struct HeldImage {
    explicit HeldImage(std::shared_ptr<std::atomic<int64_t>> room) : held(std::move(room)) {}

    HeldBytes held;
    TiledImage image;
  };

  const std::string key = scope ? to_hex(sha256(file)) + to_hex(sha256(*scope)) + processor.describe() : "";
  const auto find = [&] {
    const std::scoped_lock lock(mutex_);
    return cache_.find(key);
  };
  if (SharedImage known = find()) return known;
  decoders_.acquire();
  const auto release = [](std::counting_semaphore<>* decoders) { decoders->release(); };
  const std::unique_ptr<std::counting_semaphore<>, decltype(release)> turn(&decoders_, release);
  // Another request may have brought the same file while this one waited.
  if (SharedImage known = find()) return known;
  if (abandoned) fail(ErrorKind::kUnavailable, "is no longer wanted");

  const auto made = std::make_shared<HeldImage>(room_);
  const int64_t bytes = processor.count_tokens(read_picture_size(file)) * processor.token_bytes();
  made->held.add(bytes);
  made->image = processor.cut(decode_picture(file));
  SharedImage image(made, &made->image);
  const std::scoped_lock lock(mutex_);
  if (scope) cache_.put(key, image, bytes);
  return image;
}

}  // namespace estafet::images
