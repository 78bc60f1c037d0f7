#include "telemetry/page.h"

#include <fmt/format.h>

#include <iterator>
#include <string>
#include <utility>

#include "base/hash.h"
#include "http/routes.h"

namespace estafet::telemetry {
namespace {

#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wc23-extensions"
constexpr unsigned char kPageMarkup[] = {
#embed "page/index.html"
};
constexpr unsigned char kPageStyle[] = {
#embed "page/page.css"
};
constexpr unsigned char kPageScript[] = {
#embed "page/common.js"
    ,
#embed "page/chat.js"
    ,
#embed "page/picture.js"
    ,
#embed "page/start.js"
};
#pragma clang diagnostic pop

std::string text_of_page_file(const auto& bytes) { return {std::begin(bytes), std::end(bytes)}; }

// The policy lets the browser run only this reply's own script, call only this server, and make no markup from text.
http::Response page_response() {
  const std::string nonce = random_hex(32);
  std::string page = text_of_page_file(kPageMarkup);
  page.insert(page.find("</head>"),
              fmt::format(R"(<style nonce="{0}">{1}</style><script type="module" nonce="{0}">{2}</script>)", nonce,
                          text_of_page_file(kPageStyle), text_of_page_file(kPageScript)));
  const std::string policy = fmt::format(
      "default-src 'none'; script-src 'nonce-{0}'; style-src 'nonce-{0}'; connect-src 'self'; img-src data:; "
      "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
      nonce);
  return {
      .content_type = "text/html; charset=utf-8",
      .body = std::move(page),
      .headers = {
          {"Content-Security-Policy", policy}, {"X-Content-Type-Options", "nosniff"}, {"Cache-Control", "no-store"}}};
}

}  // namespace

http::Handler with_page(http::Handler routes, Front front) {
  return [routes = std::move(routes), front](http::Request request, http::ReplyPtr reply) {
    if (request.path == "/") {
      return reply->send(request.method == "GET" ? page_response() : http::wrong_method_response("/", "GET"));
    }
    if (request.path == "/overview" && front == Front::kInstance) request.path = "/metrics";
    routes(std::move(request), std::move(reply));
  };
}

}  // namespace estafet::telemetry
