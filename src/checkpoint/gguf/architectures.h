#pragma once

#include <string_view>

#include "base/json_fwd.h"
#include "checkpoint/gguf/model_keys.h"

namespace estafet::gguf {

enum Trait : unsigned {
  // What the converter does to tensors
  kRopePairs = 1U << 0U,
  kNormsPlusOne = 1U << 1U,
  kTiledHeads = 1U << 2U,
  // What the keys may say
  kExperts = 1U << 3U,
  kPartialRope = 1U << 4U,
  kLatent = 1U << 5U,
};

struct Architecture {
  std::string_view name;
  std::string_view model_type;
  unsigned traits = 0;
  // Adds what is particular to it to a config.json that has the common settings.
  void (*translate)(const ModelKeys& keys, Json& config) = nullptr;

  bool has(Trait trait) const { return (traits & trait) != 0; }
};

// Throws if it is not supported.
const Architecture& find_architecture(const File& file);

}  // namespace estafet::gguf
