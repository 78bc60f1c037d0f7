#pragma once

#include <memory>

#include "backend/backend.h"
#include "cli/flags/flags.h"
#include "cli/settings/serve_settings.h"

// The one place that picks a backend.
namespace estafet {

// Of the device that the flags ask for. It makes no backend.
Capabilities device_capabilities(const Flags& flags);

// For the served model, a worker's share of it, or a draft model.
std::unique_ptr<Backend> make_backend(const ServeSettings& settings);

}  // namespace estafet
