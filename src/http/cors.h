#pragma once

#include <optional>
#include <string>
#include <vector>

#include "http/message.h"

namespace estafet::http {

// Which web pages of other origins a browser lets use the server. In each list "*" allows all.
struct CorsRules {
  std::vector<std::string> origins;  // empty: none, and no request is taken for a preflight
  std::vector<std::string> methods;
  std::vector<std::string> headers;
  bool credentials = false;

  // False for a page of an origin that is neither listed nor the server's own.
  bool allow(const Request& request) const;
  // The answer, if the request is a browser's preflight.
  std::optional<Response> answer_preflight(const Request& request) const;
  // For any reply to the request, the answer to a preflight included.
  Headers reply_headers(const Request& request) const;
};

}  // namespace estafet::http
