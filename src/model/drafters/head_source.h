#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "checkpoint/config.h"
#include "checkpoint/weights.h"

namespace estafet {

enum class HeadMethod : uint8_t { kMtp, kEagle, kEagle3, kDflash };

// As --speculative-config names it.
std::string_view name_of(HeadMethod method);

// The kind of head that a config.json says it describes, if any. Throws for a kind that is not implemented.
std::optional<HeadMethod> declared_head_method(const Settings& settings);

// A head to load with a model.
struct HeadSource {
  HeadMethod method = HeadMethod::kMtp;
  std::optional<ModelConfig> config;  // kMtp needs none
  Weights* weights = nullptr;         // null for the model's own
};

}  // namespace estafet
