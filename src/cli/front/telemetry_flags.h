#pragma once

#include <string>

#include "base/child_process.h"
#include "cli/flags/flags.h"
#include "telemetry/request_observer.h"

namespace estafet {

// The flags for the request log and for traces. They are among front_flags().
FlagTable telemetry_flags();

// Loads the exporter if traces are asked for. Throws an Error that names the flag or the variable.
telemetry::ObserverOptions read_observer_options(const Flags& flags, telemetry::Front front);

// For an instance of `estafet up`, whose router writes the one line of each request.
void pass_telemetry_flags(const Flags& flags, const std::string& instance_name, ChildOptions& command);

}  // namespace estafet
