#pragma once

#include <string>
#include <vector>

#include "api/adapters.h"
#include "cli/flags/flags.h"

namespace estafet {

inline constexpr const char* kRuntimeLoraVariable = "VLLM_ALLOW_RUNTIME_LORA_UPDATING";

FlagTable lora_flags();

// --lora-modules. Throws an Error that names an item that is wrong.
std::vector<api::AdapterSource> read_lora_modules(const Flags& flags);

// How many adapters may run at once, or 0 without --enable-lora. It checks the other flags too.
int read_max_adapters(const Flags& flags, std::vector<std::string>& notices);

}  // namespace estafet
