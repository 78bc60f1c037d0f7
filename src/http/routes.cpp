#include "http/routes.h"

#include <fmt/format.h>

#include <utility>

#include "base/json.h"
#include "http/error_response.h"
#include "http/fields.h"

namespace estafet::http {

void RouteTable::add(std::string_view method, std::string_view path, Handler handler) {
  routes_.push_back({method, path, std::move(handler)});
}

void RouteTable::add_answer(std::string_view method, std::string_view path, std::function<Response()> answer) {
  add(method, path,
      [answer = std::move(answer)](const Request& /*request*/, const ReplyPtr& reply) { reply->send(answer()); });
}

void RouteTable::dispatch(Request request, ReplyPtr reply) const {
  if (request.path.size() > 1 && request.path.ends_with('/')) request.path.pop_back();
  std::string allowed;
  for (const Route& route : routes_) {
    if (route.path != request.path) continue;
    if (route.method == request.method) return route.handler(std::move(request), std::move(reply));
    allowed += fmt::format("{}{}", allowed.empty() ? "" : ", ", route.method);
  }
  reply->send(allowed.empty() ? error_response(404, "there is no route " + quote(request.path))
                              : wrong_method_response(request.path, allowed));
}

Response json_response(const Json& body) { return {.body = dump_json(body)}; }

Response metrics_response(std::string text) {
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8", .body = std::move(text)};
}

Response wrong_method_response(std::string_view path, std::string_view allowed) {
  Response response = error_response(405, fmt::format("{} takes only {}", path, allowed));
  response.headers.emplace_back("Allow", allowed);
  return response;
}

}  // namespace estafet::http
