#pragma once

#include <optional>
#include <string>

namespace estafet {

// An empty variable counts as unset.
std::optional<std::string> environment_text(const char* name);

// These throw an Error that names the variable if its value is of another kind.
bool environment_switch(const char* name, bool if_unset = false);
std::optional<int> environment_port(const char* name);
std::optional<double> environment_positive(const char* name);  // 0 counts as unset

// Sets the log level from VLLM_LOGGING_LEVEL.
void apply_logging_level();

}  // namespace estafet
