#include "cli/stack/device.h"

#include "backend/cpu/cpu_backend.h"

namespace estafet {

Capabilities device_capabilities(const Flags& /*flags*/) { return cpu_capabilities(); }

std::unique_ptr<Backend> make_backend(const ServeSettings& settings) { return make_cpu_backend(settings.backend); }

}  // namespace estafet
