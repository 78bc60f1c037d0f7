#pragma once

#include "cli/settings/serve_settings.h"
#include "engine/engine.h"
#include "http/server.h"

namespace estafet {

// `handler`, which now tells routers what the engine can do. `engine` and `settings` must outlive it.
http::Handler with_capacity(http::Handler handler, const Engine& engine, const ServeSettings& settings);

}  // namespace estafet
