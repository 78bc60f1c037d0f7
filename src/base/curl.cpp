#include "base/curl.h"

#include "base/error.h"
#include "base/strings.h"
#include "base/trust_store.h"
#include "base/version.h"

namespace estafet {

CurlUrl::CurlUrl(const std::string& text) : url_(curl_url(), curl_url_cleanup) {
  constexpr unsigned kFlags = CURLU_ALLOW_SPACE | CURLU_URLENCODE;
  if (text.find('\0') == std::string::npos) status_ = curl_url_set(url_.get(), CURLUPART_URL, text.c_str(), kFlags);
}

std::string CurlUrl::host() const { return to_lower_case(part(CURLUPART_HOST)); }

bool CurlUrl::has_origin_of(const CurlUrl& other) const {
  const auto same = [&](CURLUPart which) { return part(which) == other.part(which); };
  return !host().empty() && host() == other.host() && same(CURLUPART_SCHEME) && same(CURLUPART_PORT);
}

std::string CurlUrl::part(CURLUPart which) const {
  char* text = nullptr;
  if (status_ != CURLUE_OK || curl_url_get(url_.get(), which, &text, CURLU_DEFAULT_PORT) != CURLUE_OK) return {};
  const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
  return text;
}

CurlSession::CurlSession() : curl_(curl_easy_init(), curl_easy_cleanup) {
  if (!curl_) fail(ErrorKind::kUnavailable, "cannot start libcurl");
}

CURL* CurlSession::begin_request() {
  static const TrustStore trusted = find_trust_store();
  CURL* curl = curl_.get();
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, fmt::format("estafet/{}", version()).c_str());
  if (!trusted.file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, trusted.file.c_str());
  if (!trusted.folder.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, trusted.folder.c_str());
  return curl;
}

int CurlSession::status() const {
  long status = 0;
  curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

std::string CurlSession::redirect_url() const {
  const char* url = nullptr;
  curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &url);
  return url == nullptr ? "" : url;
}

}  // namespace estafet
