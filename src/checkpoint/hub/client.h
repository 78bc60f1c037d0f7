#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "base/curl.h"
#include "checkpoint/hub/environment.h"

namespace estafet::hub {

struct Reply {
  int status = 0;
  std::string failure;                         // why the exchange broke off, if it did
  std::map<std::string, std::string> headers;  // by lower-case name

  std::string header(const std::string& name) const;
  // Whether the same request may succeed later.
  bool transient() const { return !failure.empty() || status == 408 || status == 429 || status >= 500; }
  std::string describe() const;
};

// Takes the next piece of a successful reply's body.
using BodySink = std::function<void(const Reply& reply, std::string_view bytes)>;

// HTTP to the hub. It follows redirects, and sends the token only to the endpoint's own scheme, host and port.
class Client {
 public:
  explicit Client(const Environment& environment) : environment_(environment) {}

  // Stops at a redirect that describes the file, as the storage behind it may not answer HEAD.
  Reply head(const std::string& url);
  // Asks for a `range` of bytes, as HTTP spells it, or for all if it is empty. Passes on what the sink throws.
  Reply get(const std::string& url, const std::string& range, const BodySink& sink);

 private:
  // Without a sink, these send HEAD.
  Reply follow(std::string url, const std::string& range, const BodySink* sink);
  Reply exchange(const std::string& url, const std::string& range, const BodySink* sink);

  const Environment& environment_;
  CurlSession session_;
};

// Percent-encodes everything but letters, digits, "-._~" and the characters of `keep`.
std::string escape_url(std::string_view text, std::string_view keep = {});

// Paces the attempts at one request.
class Backoff {
 public:
  // Logs the failure and waits. False, at once, when the attempts are used up.
  bool retry(std::string_view name, const Reply& reply);

 private:
  int failures_ = 0;
};

}  // namespace estafet::hub
