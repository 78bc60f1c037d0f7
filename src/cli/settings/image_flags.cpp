#include "cli/settings/image_flags.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "cli/flags/config_object.h"
#include "cli/flags/environment.h"

namespace estafet {
namespace {

// vLLM takes a number, or an object with a count and the sizes for its profiling run.
std::optional<int> read_image_limit(const Flags& flags, std::vector<std::string>& notices) {
  const Json given = flags.json("limit-mm-per-prompt");
  if (given.empty()) return std::nullopt;
  ConfigObject limits(given, "--limit-mm-per-prompt");
  limits.note_ignored({"video", "audio"}, "no request may have any", notices);
  std::optional<int> limit;
  if (limits.has("image") && given["image"].is_object()) {
    ConfigObject image = limits.object("image");
    limit = image.integer("count", 0);
    image.note_ignored({"width", "height"}, "there is no profiling run", notices);
    image.refuse_unknown_keys();
  } else {
    limit = limits.integer("image", 0);
  }
  limits.refuse_unknown_keys();
  return limit;
}

images::FetchOptions read_fetch_options(const Flags& flags) {
  constexpr double kLongestFetchSeconds = 3600;
  images::FetchOptions options;
  for (const std::string& host : flags.list("allowed-media-domains")) {
    try {
      options.hosts.push_back(images::normalize_host(host));
    } catch (const Error& error) {
      fail(error.kind(), "--allowed-media-domains: {}", error.what());
    }
  }
  if (const auto seconds = environment_positive("VLLM_IMAGE_FETCH_TIMEOUT")) {
    options.timeout = from_seconds(std::min(*seconds, kLongestFetchSeconds));
  }
  options.follows_redirects = environment_switch("VLLM_MEDIA_URL_ALLOW_REDIRECTS", /*if_unset=*/true);
  return options;
}

}  // namespace

FlagTable image_flags() {
  using enum FlagKind;
  return {
      {"language-model-only", kSwitch, "", "Load no vision tower, and refuse images"},
      {"limit-mm-per-prompt", kJson, "", R"(The most images of a request, as {"image": 4} (default: 999))"},
      {"allowed-media-domains", kList, "", "The hosts that images may be fetched from (default: only data: URLs)"},
      {"mm-processor-kwargs", kJson, "", "Values that replace the image processor's, such as size or max_pixels"},
      {"mm-processor-cache-gb", kNumber, "0.25", "GiB that keep decoded images for later requests", 0, 1e6},
  };
}

images::ReaderOptions read_image_options(const Flags& flags, std::vector<std::string>& notices) {
  constexpr double kMostPixelsOfAnyFile = 0x1p32;
  images::ReaderOptions options{.cache_bytes = std::llround(flags.number("mm-processor-cache-gb") * 0x1p30),
                                .fetch = read_fetch_options(flags)};
  options.most_images = read_image_limit(flags, notices).value_or(options.most_images);
  if (flags.on("language-model-only")) options.most_images = 0;
  if (const auto pixels = environment_positive("VLLM_MAX_IMAGE_PIXELS")) {
    options.most_pixels = std::llround(std::min(*pixels, kMostPixelsOfAnyFile));
  }
  return options;
}

}  // namespace estafet
