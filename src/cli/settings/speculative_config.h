#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backend/linear.h"
#include "base/json_fwd.h"
#include "engine/options.h"
#include "model/drafters/head_source.h"

namespace estafet {

struct SpeculativeConfig {
  // kDraftModel also stands for a checkpoint whose config.json has yet to say that it is a head.
  enum class Method : uint8_t { kNgram, kSuffix, kDraftModel, kHead };

  std::string_view method_name() const;
  SpeculationOptions engine_options() const;

  Method method = Method::kNgram;
  HeadMethod head = HeadMethod::kMtp;  // with kHead
  std::optional<int> draft_length;

  int shortest_match = 3;
  int longest_match = 32;
  SuffixOptions suffix;

  std::string model;  // empty if the drafter has no checkpoint of its own
  std::string revision;
  std::optional<Quantization> quantization;  // without it, that of the served model
  int max_model_len = 8192;                  // the tokens that its cache holds
};

// What a server does without --speculative-config.
std::optional<SpeculativeConfig> default_speculation(bool on_gpu);

// Reads an object that is not empty, adding to `notices` whatever has no effect. Nothing, for the method none.
// Throws an Error that names the key at fault.
std::optional<SpeculativeConfig> read_speculative_config(const Json& object, std::vector<std::string>& notices);

}  // namespace estafet
