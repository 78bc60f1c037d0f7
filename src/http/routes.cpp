#include "http/routes.h"

#include <fmt/format.h>

#include <utility>

#include "base/encodings.h"
#include "base/json.h"
#include "http/client.h"
#include "http/fields.h"
#include "http/handler.h"
#include "http/message.h"

namespace estafet::http {
namespace {

Response find_listed_model(const Response& listing, const std::string& name) {
  if (listing.status != 200) return listing;
  Json list = parse_reply(listing.body);
  for (const Json& model : list["data"]) {
    const Json id = model.is_object() ? model.value("id", Json()) : Json();
    if (id == name || (name.ends_with('/') && id == name.substr(0, name.size() - 1))) return json_response(model);
  }
  return unknown_model_response(name);
}

}  // namespace

Response unknown_model_response(std::string_view name) {
  return error_response(404, fmt::format("The model {} does not exist. /v1/models lists those that do.", quote(name)),
                        "model");
}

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

Handler also_below(std::string root, Handler handler) {
  if (root.empty()) return handler;
  return [root = std::move(root), handler = std::move(handler)](Request request, ReplyPtr reply) {
    // A page's relative links need the slash.
    if (request.path == root) return reply->send({.status = 307, .headers = {{"Location", root + "/"}}});
    if (request.path.starts_with(root + "/")) request.path.erase(0, root.size());
    handler(std::move(request), std::move(reply));
  };
}

Handler with_model_lookup(Handler handler) {
  return [handler = std::move(handler)](Request request, ReplyPtr reply) {
    constexpr std::string_view kFolder = "/v1/models/";
    if (!request.path.starts_with(kFolder) || request.path == kFolder) {
      return handler(std::move(request), std::move(reply));
    }
    if (request.method != "GET") return reply->send(wrong_method_response("/v1/models/NAME", "GET"));
    const std::string name = percent_decoded(std::string_view(request.path).substr(kFolder.size()));
    request.path = "/v1/models";
    call_handler(handler, std::move(request),
                 [reply, name](const Response& listing) { reply->send(find_listed_model(listing, name)); });
  };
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
