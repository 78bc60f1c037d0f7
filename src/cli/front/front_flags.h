#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/flags/flags.h"
#include "http/guard.h"
#include "http/tls.h"
#include "telemetry/request_observer.h"

namespace estafet {

// The flags of whatever listens for HTTP, besides --host and --port. They are kept out of serve_flags(), so that
// keys and certificates never reach a child's command line.
FlagTable front_flags();

// For a command that loads a model and takes no clients: `table` and front_flags(), where all that concerns listening
// has no effect, so that one config file fits all commands.
FlagTable without_front_door(FlagTable table);

// --api-key, or else VLLM_API_KEY. No error message holds a key.
std::vector<std::string> read_api_keys(const Flags& flags);
void check_api_key(const std::string& key, const char* source);

// These throw an Error that names the flag, and log a notice for one that has no effect.
http::GuardOptions read_guard_options(const Flags& flags, bool on_loopback);
std::string read_root_path(const Flags& flags);  // as http::also_below() takes it
std::optional<http::TlsOptions> read_tls_options(const Flags& flags);

// Loads the exporter if traces are asked for. Throws an Error that names the flag or the variable.
telemetry::ObserverOptions read_observer_options(const Flags& flags, telemetry::Front front);

}  // namespace estafet
