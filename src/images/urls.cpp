#include "images/urls.h"

#include <curl/curl.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/curl.h"
#include "base/encodings.h"
#include "base/error.h"
#include "base/strings.h"

namespace estafet::images {
namespace {

constexpr int kMostRedirects = 5;
constexpr std::string_view kDataScheme = "data:";

struct Download {
  size_t most_bytes = 0;
  std::string body;
  std::string redirect;
};

size_t keep_bytes(char* data, size_t /*one*/, size_t size, void* context) noexcept {
  auto& download = *static_cast<Download*>(context);
  if (download.body.size() + size > download.most_bytes) return CURL_WRITEFUNC_ERROR;
  download.body.append(data, size);
  return size;
}

int stop_if_abandoned(void* abandoned, curl_off_t /*expected*/, curl_off_t /*received*/, curl_off_t /*to_send*/,
                      curl_off_t /*sent*/) {
  return *static_cast<const std::atomic<bool>*>(abandoned) ? 1 : 0;
}

Download download_once(const CurlUrl& url, Time deadline, size_t most_bytes, const std::atomic<bool>& abandoned) {
  CurlSession session;
  CURL* curl = session.begin_request();
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  Download download{most_bytes};
  // Not as text, so that the request goes to the very host that was checked.
  curl_easy_setopt(curl, CURLOPT_CURLU, url.handle());
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, std::max<long>(left.count(), 1));
  curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, static_cast<curl_off_t>(most_bytes));
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep_bytes);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &download);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, stop_if_abandoned);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &abandoned);

  const CURLcode result = curl_easy_perform(curl);
  if (result == CURLE_FILESIZE_EXCEEDED || result == CURLE_WRITE_ERROR) {
    fail(ErrorKind::kInvalid, "is larger than the {} bytes that this request may still fetch", most_bytes);
  }
  if (result == CURLE_OPERATION_TIMEDOUT) {
    fail(ErrorKind::kInvalid, "was not fetched in the time that VLLM_IMAGE_FETCH_TIMEOUT allows");
  }
  if (result != CURLE_OK) fail(ErrorKind::kInvalid, "could not be fetched: {}", curl_easy_strerror(result));
  download.redirect = session.redirect_url();
  if (download.redirect.empty() && session.status() != 200) {
    fail(ErrorKind::kInvalid, "could not be fetched: HTTP status {}", session.status());
  }
  return download;
}

// People paste base64 with line breaks, in the alphabet for URLs, or with its signs percent-encoded.
std::string plain_base64(std::string_view text) {
  std::string plain = percent_decoded(text);
  std::erase_if(plain, [](char letter) { return letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t'; });
  std::ranges::replace(plain, '-', '+');
  std::ranges::replace(plain, '_', '/');
  return plain;
}

}  // namespace

std::string normalize_host(std::string_view text) {
  const bool is_bare_ipv6 = std::ranges::count(text, ':') > 1 && !text.starts_with('[');
  const std::string written = is_bare_ipv6 ? fmt::format("[{}]", text) : std::string(text);
  const bool has_more = written.find_first_of("/@*,?# ") != std::string::npos ||
                        (!written.ends_with(']') && written.find(':') != std::string::npos);
  std::string host = has_more ? "" : CurlUrl("http://" + written).host();
  if (host.empty()) {
    fail(ErrorKind::kInvalid, "'{}' is not a host; write a bare name such as example.org, without wildcard or port",
         text);
  }
  return host;
}

bool is_data_url(std::string_view url) { return to_lower_case(url.substr(0, kDataScheme.size())) == kDataScheme; }

std::string read_data_url(std::string_view url) {
  const size_t comma = url.find(',');
  if (comma == std::string_view::npos || !to_lower_case(url.substr(0, comma)).ends_with(";base64")) {
    fail(ErrorKind::kInvalid, "must have the form data:image/png;base64,DATA");
  }
  std::optional<std::string> bytes = from_base64(plain_base64(url.substr(comma + 1)));
  if (!bytes) fail(ErrorKind::kInvalid, "is not valid base64");
  return *std::move(bytes);
}

std::string fetch_url(const std::string& url, const FetchOptions& options, size_t most_bytes,
                      const std::atomic<bool>& abandoned) {
  const Time deadline = Clock::now() + options.timeout;
  std::string next = url;
  for (int hop = 0; hop <= kMostRedirects; ++hop) {
    const CurlUrl parsed(next);
    if (!parsed.is_http()) {
      fail(ErrorKind::kInvalid, "{} an http: or https: URL",
           hop == 0 ? "must be a data: URL, or" : "redirects to something other than");
    }
    if (std::ranges::count(options.hosts, parsed.host()) == 0) {
      fail(ErrorKind::kInvalid, "{} the host {:.255}, which --allowed-media-domains does not list; send a data: URL",
           hop == 0 ? "is on" : "redirects to", parsed.host());
    }
    Download download = download_once(parsed, deadline, most_bytes, abandoned);
    if (download.redirect.empty()) return std::move(download.body);
    if (!options.follows_redirects) fail(ErrorKind::kInvalid, "redirects, and VLLM_MEDIA_URL_ALLOW_REDIRECTS is 0");
    next = std::move(download.redirect);
  }
  fail(ErrorKind::kInvalid, "redirects more than {} times", kMostRedirects);
}

}  // namespace estafet::images
