#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <semaphore>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/byte_cache.h"
#include "images/processor.h"
#include "images/urls.h"

namespace estafet::images {

struct ReaderOptions {
  int most_images = 999;                    // of a request
  int64_t most_pixels = int64_t{1} << 26U;  // of an image. A request may have four times as many
  int64_t cache_bytes = int64_t{1} << 28U;
  FetchOptions fetch;
};

struct ImageSource {
  std::string name;  // for messages
  std::string_view url;
};

struct ReadOrder {
  std::span<const ImageSource> sources;
  const Settings* overrides = nullptr;  // of the processor
  // Only requests of one scope find each other's images in the cache. Without one, it is not used.
  std::optional<std::string_view> scope;
  int64_t most_tokens = 0;
};

using SharedImage = std::shared_ptr<const TiledImage>;

// Turns the URLs of requests into tiles, within a server's limits. Any number of threads may call it.
class Reader {
 public:
  // `tower_identity` is a digest of the tower's weights and settings.
  Reader(Processor processor, std::string tower_identity, ReaderOptions options);

  const Processor& processor() const { return processor_; }
  const std::string& tower_identity() const { return tower_identity_; }

  // One for each source. It checks all limits before it decodes any image. It blocks, and gives up once `abandoned` is
  // set. Throws kOverloaded while requests hold too many pixels.
  std::vector<SharedImage> read(const ReadOrder& order, const std::atomic<bool>& abandoned);

 private:
  class HeldBytes;

  std::vector<std::string> read_files(std::span<const ImageSource> sources, const std::atomic<bool>& abandoned,
                                      HeldBytes& held) const;
  void check_sizes(const ReadOrder& order, std::span<const std::string> files, const Processor& processor) const;
  SharedImage find_or_cut(const std::string& file, const Processor& processor, std::optional<std::string_view> scope,
                          const std::atomic<bool>& abandoned);

  Processor processor_;
  std::string tower_identity_;
  ReaderOptions options_;
  std::shared_ptr<std::atomic<int64_t>> room_;  // in bytes, for files and tiles. Tiles may outlive the reader
  std::counting_semaphore<> decoders_;
  std::mutex mutex_;
  ByteCache<TiledImage> cache_;
};

}  // namespace estafet::images
