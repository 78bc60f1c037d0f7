#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "http/server.h"

namespace estafet::http {

// Picks a handler by method and path, and answers 404 or 405 if there is none.
class RouteTable {
 public:
  // The table keeps the views, so give it literals.
  void add(std::string_view method, std::string_view path, Handler handler);
  // For a route that answers at once, whatever the request says.
  void add_answer(std::string_view method, std::string_view path, std::function<Response()> answer);

  // A slash at the path's end is dropped.
  void dispatch(Request request, ReplyPtr reply) const;

 private:
  struct Route {
    std::string_view method;
    std::string_view path;
    Handler handler;
  };

  std::vector<Route> routes_;
};

// Wraps `handler` to answer below `root` too, for a proxy that does not strip that prefix. `root` is empty, or has a
// slash at its start and none at its end.
Handler also_below(std::string root, Handler handler);

// Wraps `handler` to answer /v1/models/NAME with that entry of its /v1/models.
Handler with_model_lookup(Handler handler);

Response json_response(const Json& body);
Response unknown_model_response(std::string_view name);
// For text in Prometheus's format.
Response metrics_response(std::string text);
// `allowed` lists the path's methods, as in "GET, POST".
Response wrong_method_response(std::string_view path, std::string_view allowed);

}  // namespace estafet::http
