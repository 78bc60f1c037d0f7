#pragma once

#include <curl/curl.h>

#include <memory>
#include <string>

// libcurl reads every URL. It also fetches from other people's servers: the hub, and the hosts of images.
namespace estafet {

// A URL as libcurl reads it. Every part of a malformed one is empty.
class CurlUrl {
 public:
  explicit CurlUrl(const std::string& text);

  // Why it is malformed, or null.
  const char* fault() const { return status_ == CURLUE_OK ? nullptr : curl_url_strerror(status_); }
  CURLU* handle() const { return url_.get(); }
  // A port that is left out is the scheme's own.
  std::string part(CURLUPart which) const;
  bool is_http() const { return part(CURLUPART_SCHEME) == "http" || part(CURLUPART_SCHEME) == "https"; }
  // In lower case, with an IPv6 address in brackets.
  std::string host() const;
  // Whether both are valid, and have the same scheme, host and port.
  bool has_origin_of(const CurlUrl& other) const;

 private:
  std::unique_ptr<CURLU, void (*)(CURLU*)> url_;
  CURLUcode status_ = CURLUE_MALFORMED_INPUT;
};

// One request at a time, on connections that are kept for the next.
class CurlSession {
 public:
  // Throws kUnavailable.
  CurlSession();

  // Resets the options to those of every request: only HTTP and HTTPS, our user agent, and find_trust_store().
  CURL* begin_request();

  // Of the latest reply. The URL is empty unless that is a redirect.
  int status() const;
  std::string redirect_url() const;

 private:
  std::unique_ptr<CURL, void (*)(CURL*)> curl_;
};

}  // namespace estafet
