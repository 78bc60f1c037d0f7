#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backend/quantization.h"
#include "base/json_fwd.h"
#include "engine/options.h"

namespace estafet {

struct SpeculativeConfig {
  enum class Method : uint8_t { kNgram, kDraftModel };

  Method method = Method::kNgram;
  SpeculationOptions engine;

  int shortest_match = 0;
  int longest_match = 0;

  std::string model;
  std::string revision;
  std::optional<Quantization> quantization;  // without it, that of the served model
  int max_model_len = 8192;                  // the tokens that its cache holds
};

// Reads --speculative-config, adding to `notices` whatever has no effect. Nothing, for an empty object.
// Throws an Error that names the key at fault.
std::optional<SpeculativeConfig> read_speculative_config(const Json& object, std::vector<std::string>& notices);

}  // namespace estafet
