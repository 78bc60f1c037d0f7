#pragma once

#include "http/server.h"

namespace estafet {

// `routes`, and GET /openapi.json. That asks `routes` which paths and methods it has, so a server, a router and each
// choice of flags get a description of their own.
http::Handler with_openapi_route(http::Handler routes, std::string root_path);

}  // namespace estafet
