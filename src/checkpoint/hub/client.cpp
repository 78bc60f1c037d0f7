#include "checkpoint/hub/client.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <exception>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"

namespace estafet::hub {
namespace {

constexpr int kMaxRedirects = 10;
constexpr long kConnectTimeoutSeconds = 20;
constexpr size_t kMaxIgnoredBodyBytes = size_t{1} << 20U;

struct Exchange {
  const CurlSession& session;
  CURL* curl;
  const BodySink* sink;
  Reply reply;
  size_t ignored_bytes = 0;
  std::exception_ptr thrown;
};

void read_head(Exchange& exchange) {
  exchange.reply.status = exchange.session.status();
  curl_header* header = nullptr;
  while ((header = curl_easy_nextheader(exchange.curl, CURLH_HEADER, -1, header)) != nullptr) {
    exchange.reply.headers[to_lower_case(header->name)] = header->value;
  }
}

// An exception must not unwind through libcurl.
size_t receive_body(char* data, size_t /*one*/, size_t size, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  try {
    if (exchange.reply.status == 0) read_head(exchange);
    if (exchange.reply.status / 100 == 2 && exchange.sink != nullptr) {
      (*exchange.sink)(exchange.reply, {data, size});
      return size;
    }
    exchange.ignored_bytes += size;
    return exchange.ignored_bytes > kMaxIgnoredBodyBytes ? CURL_WRITEFUNC_ERROR : size;
  } catch (...) {
    exchange.thrown = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
}

// The seconds that the hub asks for. An exhausted quota comes as `RateLimit: "api";r=0;t=55`, rounded down.
double requested_wait(const Reply& reply) {
  std::string quota = reply.header("ratelimit");
  std::erase(quota, ' ');
  constexpr std::string_view kExhausted = ";r=0;t=";
  if (const size_t place = quota.find(kExhausted); reply.status == 429 && place != std::string::npos) {
    return std::strtod(quota.c_str() + place + kExhausted.size(), nullptr) + 1;
  }
  return std::strtod(reply.header("retry-after").c_str(), nullptr);
}

}  // namespace

std::string Reply::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string Reply::describe() const {
  if (!failure.empty()) return failure;
  const std::string message = header("x-error-message");
  return fmt::format("HTTP {}{}{}", status, message.empty() ? "" : ": ", message);
}

Reply Client::head(const std::string& url) { return follow(url, "", nullptr); }

Reply Client::get(const std::string& url, const std::string& range, const BodySink& sink) {
  return follow(url, range, &sink);
}

Reply Client::follow(std::string url, const std::string& range, const BodySink* sink) {
  std::map<std::string, std::string> hub_headers;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    Reply reply = exchange(url, range, sink);
    for (const auto& [name, value] : hub_headers) reply.headers[name] = value;
    url = session_.redirect_url();
    if (url.empty() || (sink == nullptr && reply.headers.contains("x-linked-size"))) return reply;
    for (const char* name : {"x-repo-commit", "x-linked-etag"}) {
      if (reply.headers.contains(name)) hub_headers[name] = reply.header(name);
    }
  }
  return {.failure = "too many redirects"};
}

Reply Client::exchange(const std::string& url, const std::string& range, const BodySink* sink) {
  CURL* curl = session_.begin_request();
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectTimeoutSeconds);
  // A compressed reply has another length and etag than the file.
  curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
  if (!environment_.token.empty() && CurlUrl(url).has_origin_of(CurlUrl(environment_.endpoint))) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, environment_.token.c_str());
  }
  if (sink == nullptr) {
    curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, std::lround(std::ceil(environment_.metadata_timeout * 1000)));
  } else {
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, std::lround(std::ceil(environment_.stall_timeout)));
    if (!range.empty()) curl_easy_setopt(curl, CURLOPT_RANGE, range.c_str());
  }
  Exchange exchange{.session = session_, .curl = curl, .sink = sink};
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  const CURLcode result = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);

  if (exchange.thrown) std::rethrow_exception(exchange.thrown);
  read_head(exchange);
  if (result != CURLE_OK) exchange.reply.failure = detail[0] != '\0' ? detail.data() : curl_easy_strerror(result);
  if (result == CURLE_PEER_FAILED_VERIFICATION) exchange.reply.failure += " (SSL_CERT_FILE names the CA bundle)";
  return exchange.reply;
}

std::string escape_url(std::string_view text, std::string_view keep) {
  std::string escaped;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool plain = std::isalnum(byte) != 0 || std::string_view("-._~").find(letter) != std::string_view::npos ||
                       keep.find(letter) != std::string_view::npos;
    escaped += plain ? std::string(1, letter) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

bool Backoff::retry(std::string_view name, const Reply& reply) {
  constexpr int kMaxRetries = 4;
  constexpr double kFirstWaitSeconds = 0.25;
  constexpr double kMaxWaitSeconds = 600;  // twice the hub's window
  if (failures_ == kMaxRetries) return false;
  const double asked = requested_wait(reply);
  const double seconds = std::min(kMaxWaitSeconds, std::max(std::ldexp(kFirstWaitSeconds, failures_++), asked));
  log_warning("{}: {}; trying again in {:g} s", name, reply.describe(), seconds);
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  return true;
}

}  // namespace estafet::hub
