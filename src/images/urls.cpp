#include "images/urls.h"

#include <curl/curl.h>
#include <openssl/evp.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/strings.h"
#include "base/trust_store.h"
#include "base/version.h"

namespace estafet::images {
namespace {

constexpr int kMostRedirects = 5;
constexpr std::string_view kDataScheme = "data:";

// The request goes out by the same parse as the one that is checked.
class ParsedUrl {
 public:
  explicit ParsedUrl(const std::string& text) : url_(curl_url(), curl_url_cleanup) {
    constexpr unsigned kFlags = CURLU_ALLOW_SPACE | CURLU_URLENCODE;
    valid_ = text.find('\0') == std::string::npos &&
             curl_url_set(url_.get(), CURLUPART_URL, text.c_str(), kFlags) == CURLUE_OK;
  }

  CURLU* handle() const { return url_.get(); }
  bool is_http() const { return part(CURLUPART_SCHEME) == "http" || part(CURLUPART_SCHEME) == "https"; }
  std::string host() const { return to_lower_case(part(CURLUPART_HOST)); }

 private:
  std::string part(CURLUPart which) const {
    char* text = nullptr;
    if (!valid_ || curl_url_get(url_.get(), which, &text, 0) != CURLUE_OK) return {};
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return text;
  }

  std::unique_ptr<CURLU, void (*)(CURLU*)> url_;
  bool valid_ = false;
};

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

Download download_once(const ParsedUrl& url, Time deadline, size_t most_bytes, const std::atomic<bool>& abandoned) {
  static const TrustStore trusted = find_trust_store();
  const std::unique_ptr<CURL, void (*)(CURL*)> owner(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = owner.get();
  if (curl == nullptr) fail(ErrorKind::kInternal, "could not be fetched: libcurl does not start");
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  Download download{most_bytes};
  curl_easy_setopt(curl, CURLOPT_CURLU, url.handle());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, fmt::format("estafet/{}", version()).c_str());
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, std::max<long>(left.count(), 1));
  curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, static_cast<curl_off_t>(most_bytes));
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep_bytes);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &download);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, stop_if_abandoned);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &abandoned);
  if (!trusted.file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, trusted.file.c_str());
  if (!trusted.folder.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, trusted.folder.c_str());

  const CURLcode result = curl_easy_perform(curl);
  if (result == CURLE_FILESIZE_EXCEEDED || result == CURLE_WRITE_ERROR) {
    fail(ErrorKind::kInvalid, "is larger than the {} bytes that this request may still fetch", most_bytes);
  }
  if (result == CURLE_OPERATION_TIMEDOUT) {
    fail(ErrorKind::kInvalid, "was not fetched in the time that VLLM_IMAGE_FETCH_TIMEOUT allows");
  }
  if (result != CURLE_OK) fail(ErrorKind::kInvalid, "could not be fetched: {}", curl_easy_strerror(result));
  long status = 0;
  const char* next = nullptr;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &next);
  if (next != nullptr) download.redirect = next;
  if (next == nullptr && status != 200) fail(ErrorKind::kInvalid, "could not be fetched: HTTP status {}", status);
  return download;
}

// People paste base64 with line breaks, without its padding, in the alphabet for URLs, or with its signs escaped.
std::string plain_base64(std::string_view text) {
  std::string plain;
  plain.reserve(text.size() + 2);
  for (size_t at = 0; at < text.size(); ++at) {
    char letter = text[at];
    if (letter == '%' && at + 2 < text.size()) {
      uint8_t code = 0;
      const char* end = text.data() + at + 3;
      if (std::from_chars(end - 2, end, code, 16).ptr == end) {
        letter = static_cast<char>(code);
        at += 2;
      }
    }
    if (letter == '-') letter = '+';
    if (letter == '_') letter = '/';
    if (letter != ' ' && letter != '\n' && letter != '\r' && letter != '\t') plain += letter;
  }
  while (plain.ends_with('=')) plain.pop_back();
  return plain;
}

}  // namespace

std::string normalize_host(std::string_view text) {
  const bool is_bare_ipv6 = std::ranges::count(text, ':') > 1 && !text.starts_with('[');
  const std::string written = is_bare_ipv6 ? fmt::format("[{}]", text) : std::string(text);
  const bool has_more = written.find_first_of("/@*,?# ") != std::string::npos ||
                        (!written.ends_with(']') && written.find(':') != std::string::npos);
  std::string host = has_more ? "" : ParsedUrl("http://" + written).host();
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
  std::string text = plain_base64(url.substr(comma + 1));
  const size_t letters = text.size();
  const bool is_whole = letters % 4 != 1 && text.find('=') == std::string::npos;
  text.resize(round_up<size_t>(letters, 4), 'A');
  std::string bytes(text.size() / 4 * 3, '\0');
  if (!is_whole || EVP_DecodeBlock(reinterpret_cast<uint8_t*>(bytes.data()),
                                   reinterpret_cast<const uint8_t*>(text.data()), count_of(text)) != count_of(bytes)) {
    fail(ErrorKind::kInvalid, "is not valid base64");
  }
  bytes.resize(letters * 3 / 4);
  return bytes;
}

std::string fetch_url(const std::string& url, const FetchOptions& options, size_t most_bytes,
                      const std::atomic<bool>& abandoned) {
  const Time deadline = Clock::now() + options.timeout;
  std::string next = url;
  for (int hop = 0; hop <= kMostRedirects; ++hop) {
    const ParsedUrl parsed(next);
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
