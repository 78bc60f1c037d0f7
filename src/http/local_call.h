#pragma once

#include <functional>

#include "http/server.h"

namespace estafet::http {

// Gives a request to a handler of this process, with no socket. `done` gets the whole reply, a stream or an exception
// included, exactly once. It may be called before this returns, and from inside the handler.
void call_handler(const Handler& handler, Request request, std::function<void(Response)> done);

// The reply of a route that answers at once.
Response ask_handler(const Handler& handler, Request request);

}  // namespace estafet::http
