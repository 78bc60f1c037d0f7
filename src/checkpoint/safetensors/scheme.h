#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/quantized_source.h"
#include "checkpoint/settings.h"

namespace estafet {

// Where ModelOpt describes a checkpoint, beside config.json or in place of its quantization_config.
inline constexpr const char* kModelOptFile = "hf_quant_config.json";

// What a checkpoint declares about its quantisation. Real tensors tell their own formats, so this serves to refuse a
// model before it is downloaded, and to make up weights.
struct QuantizationScheme {
  // Among the sizes of a form.
  static constexpr int kWholeRow = -1;

  struct Rule {
    std::vector<std::string> modules;   // names, wildcards or `re:` patterns; none for every projection but the head
    std::optional<QuantizedForm> form;  // none if they are not quantised
  };

  std::vector<std::string> methods;  // the values of quant_method; none if it is not quantised
  std::vector<Rule> rules;           // the first that names a module applies
  bool zeros_less_one = true;        // as GPTQ's first format stores them

  // Those of the narrowest codes, which the largest matrices have; 0 if there are none.
  int typical_bits() const;
};

// From config.json, and hf_quant_config.json if there is one. Throws for what Estafet cannot run exactly.
QuantizationScheme read_quantization_scheme(const Settings& config, const std::optional<Settings>& modelopt_file);

}  // namespace estafet
