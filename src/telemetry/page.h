#pragma once

#include "http/server.h"
#include "telemetry/ended_request.h"

namespace estafet::telemetry {

// `routes`, and the page at "/". The page reads /overview, which a router has and which on an instance is /metrics.
http::Handler with_page(http::Handler routes, Front front);

}  // namespace estafet::telemetry
