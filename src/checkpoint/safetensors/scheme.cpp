#include "checkpoint/safetensors/scheme.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <initializer_list>
#include <map>
#include <utility>

#include "base/json.h"
#include "base/strings.h"

namespace estafet {
namespace {

using Rules = std::vector<QuantizationScheme::Rule>;

constexpr int kWholeRow = QuantizationScheme::kWholeRow;
constexpr QuantizedForm kNvfp4Form{CodeKind::kFloat4, 4, 16, FactorType::kFloat8, kWholeRow};
constexpr QuantizedForm kMxfp4Form{CodeKind::kFloat4, 4, 32, FactorType::kExponent};
constexpr QuantizedForm kMxfp8Form{CodeKind::kFloat8, 8, 32, FactorType::kExponent};

// Those that are left out, such as INT4_AWQ and INT8_SQ, also scale each input or add a matrix of low rank.
constexpr auto kModelOptAlgorithms = std::to_array<std::pair<std::string_view, QuantizedForm>>({
    {"FP8", {CodeKind::kFloat8, 8, kWholeRow}},
    {"FP8_PER_CHANNEL_PER_TOKEN", {CodeKind::kFloat8, 8, kWholeRow}},
    {"FP8_PB_WO", {CodeKind::kFloat8, 8, 128}},
    {"FP8_BLOCK_SCALES", {CodeKind::kFloat8, 8, 128}},
    {"W8A16_FP8", {CodeKind::kFloat8, 8, kWholeRow}},
    {"MXFP8", kMxfp8Form},
    {"W8A16", {CodeKind::kSigned, 8, kWholeRow}},
    {"INT8_PB_WO", {CodeKind::kSigned, 8, 128, FactorType::kBFloat16}},
    {"NVFP4", kNvfp4Form},
    {"W4A16_NVFP4", kNvfp4Form},
    {"W4A8_NVFP4_FP8", {CodeKind::kFloat4, 4, 32, FactorType::kFloat8, kWholeRow}},
    {"MXFP4", kMxfp4Form},
    {"W4A16_MXFP4", kMxfp4Form},
    {"W4A8_MXFP4_FP8", kMxfp4Form},
});

[[noreturn]] void refuse_scheme(const Settings& settings, std::string_view key) {
  settings.reject(key,
                  "the quantised safetensors that are supported are AWQ, GPTQ, compressed-tensors, ModelOpt's, FP8, "
                  "MXFP8 and MXFP4; use one of those, a GGUF file, or a checkpoint in BF16, F16 or F32",
                  ErrorKind::kUnsupported);
}

// A key that is absent passes.
void require_choice(const Settings& settings, std::string_view key, std::initializer_list<std::string_view> choices) {
  const std::optional<std::string> value = settings.text(key);
  if (!value || std::ranges::count(choices, to_lower_case(*value)) > 0) return;
  settings.reject(key, fmt::format("what is supported is {}", fmt::join(choices, ", ")), ErrorKind::kUnsupported);
}

int read_code_bits(const Settings& settings, std::string_view key, std::initializer_list<int> choices) {
  const int bits = settings.required_count(key);
  if (std::ranges::count(choices, bits) > 0) return bits;
  settings.reject(key, fmt::format("what is supported here is {}", fmt::join(choices, ", ")), ErrorKind::kUnsupported);
}

int read_group_size(const Settings& settings, std::string_view key) {
  const int size = settings.integer(key).value_or(kWholeRow);
  if (size < 1 && size != kWholeRow) settings.reject(key, "it must be positive, or -1 for whole rows");
  return size;
}

// Blocks are later told from the shape of their scales, which settles only a power of two.
int read_block_width(const Settings& settings, std::string_view key) {
  const std::vector<int> sides = settings.integers(key);
  for (const int side : sides) {
    if (side > 0 && !std::has_single_bit(static_cast<unsigned>(side))) {
      settings.reject(key, "only powers of two are supported", ErrorKind::kUnsupported);
    }
  }
  return sides.empty() || sides.back() <= 0 ? kWholeRow : sides.back();
}

void add_exceptions(const Settings& scheme, std::initializer_list<std::string_view> keys, Rules& rules) {
  for (const std::string_view key : keys) {
    if (std::vector<std::string> modules = scheme.texts(key); !modules.empty()) rules.push_back({std::move(modules)});
  }
}

// Calls visit(key, member) for the members of the object `key`. It takes linear time, as there may be thousands.
template <typename Visit>
void for_each_member(const Settings& settings, std::string_view key, const Visit& visit) {
  const std::optional<Settings> object = settings.object(key);
  if (!object) return;
  for (const auto& [name, member] : object->json().items()) {
    visit(name, Settings(Json{{key, {{name, member}}}}, settings.origin()).object(key)->object(name));
  }
}

Rules rules_for_all_but_exceptions(const Settings& scheme, const QuantizedForm& form) {
  Rules rules;
  add_exceptions(scheme, {"modules_to_not_convert", "ignored_layers"}, rules);
  if (scheme.flag("lm_head").value_or(false)) rules.push_back({{"lm_head"}, form});
  rules.push_back({{}, form});
  return rules;
}

Rules read_awq(const Settings& scheme) {
  for (const char* key : {"version", "format"}) require_choice(scheme, key, {"gemm"});
  scheme.require_flag("zero_point", true);
  const int bits = read_code_bits(scheme, scheme.has("w_bit") ? "w_bit" : "bits", {4});
  const int group_size = read_group_size(scheme, scheme.has("q_group_size") ? "q_group_size" : "group_size");
  return rules_for_all_but_exceptions(scheme, {CodeKind::kZeroPoint, bits, group_size, FactorType::kFloat16});
}

Rules read_gptq(const Settings& scheme) {
  for (const char* key : {"checkpoint_format", "format"}) require_choice(scheme, key, {"gptq", "gptq_v2"});
  require_choice(scheme, "pack_dtype", {"int32"});
  scheme.require_flag("is_marlin_format", false);
  for (const char* key : {"adapter", "rotation"}) scheme.require_absent(key);
  const auto read_bits = [](const Settings& settings) { return read_code_bits(settings, "bits", {2, 3, 4, 8}); };
  for_each_member(scheme, "dynamic", [&](const std::string& /*pattern*/, const std::optional<Settings>& own) {
    if (own && own->has("bits")) read_bits(*own);
  });
  return rules_for_all_but_exceptions(
      scheme, {CodeKind::kZeroPoint, read_bits(scheme), read_group_size(scheme, "group_size"), FactorType::kFloat16});
}

QuantizedForm read_compressed_form(const Settings& weights) {
  require_choice(weights, "type", {"int", "float"});
  require_choice(weights, "strategy", {"tensor", "channel", "group", "tensor_group", "block"});
  const bool floats = weights.text("type") == "float";
  const bool symmetric = weights.flag("symmetric").value_or(true);
  int group_size = read_group_size(weights, "group_size");
  if (weights.has("block_structure")) group_size = read_block_width(weights, "block_structure");
  if (!floats) {
    return {symmetric ? CodeKind::kSigned : CodeKind::kZeroPoint,
            read_code_bits(weights, "num_bits", {2, 3, 4, 5, 6, 8}), group_size, FactorType::kBFloat16};
  }
  weights.require_flag("symmetric", true);
  if (read_code_bits(weights, "num_bits", {4, 8}) == 4) {
    return read_code_bits(weights, "group_size", {16, 32}) == 16 ? kNvfp4Form : kMxfp4Form;
  }
  read_block_width(weights, "group_size");
  return group_size == 32 ? kMxfp8Form : QuantizedForm{CodeKind::kFloat8, 8, group_size, FactorType::kBFloat16};
}

void require_compressed_format(const Settings& holder) {
  require_choice(holder, "format",
                 {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "nvfp4-pack-quantized",
                  "mxfp4-pack-quantized", "mxfp8-quantized", "mixed-precision", "dense"});
}

Rules read_compressed_tensors(const Settings& scheme) {
  require_compressed_format(scheme);
  if (const auto transforms = scheme.object("transform_config"); transforms && !transforms->json().empty()) {
    scheme.reject("transform_config", "transforms are not supported", ErrorKind::kUnsupported);
  }
  if (const auto sparsity = scheme.object("sparsity_config")) require_choice(*sparsity, "format", {"dense"});
  Rules rules;
  add_exceptions(scheme, {"ignore"}, rules);
  Rules general;
  for_each_member(scheme, "config_groups", [&](const std::string& name, const std::optional<Settings>& group) {
    const std::optional<Settings> weights = group ? group->object("weights") : std::nullopt;
    if (!weights) return;
    require_compressed_format(*group);
    const QuantizedForm form = read_compressed_form(*weights);
    // Such weights are saved as they were before rounding.
    if (group->text("format").value_or(scheme.text("format").value_or("")) == "dense") {
      scheme.reject("format", fmt::format("the weights of {} must be saved compressed", name), ErrorKind::kUnsupported);
    }
    std::vector<std::string> targets = group->texts("targets");
    if (targets.empty() || std::erase(targets, "Linear") > 0) general.push_back({{}, form});
    if (!targets.empty()) rules.push_back({std::move(targets), form});
  });
  rules.insert(rules.end(), general.begin(), general.end());
  return rules;
}

const QuantizedForm& read_modelopt_form(const Settings& settings) {
  settings.require_absent("weight_scale_encoding");
  const std::string algorithm = to_lower_case(settings.text("quant_algo").value_or(""));
  std::vector<std::string_view> names;
  for (const auto& [name, form] : kModelOptAlgorithms) {
    if (algorithm == to_lower_case(name)) {
      if (form.kind == CodeKind::kFloat4 && settings.has("group_size")) {
        read_code_bits(settings, "group_size", {16, 32});
      }
      return form;
    }
    names.push_back(name);
  }
  settings.reject("quant_algo",
                  fmt::format("what is supported is {}, or MIXED_PRECISION of those", fmt::join(names, ", ")),
                  ErrorKind::kUnsupported);
}

Rules read_mixed_precision(const Settings& scheme) {
  std::map<const QuantizedForm*, std::vector<std::string>> modules;
  for_each_member(scheme, "quantized_layers", [&](const std::string& name, const std::optional<Settings>& layer) {
    if (layer) modules[&read_modelopt_form(*layer)].push_back(name);
  });
  Rules rules;
  rules.reserve(modules.size());
  for (auto& [form, names] : modules) rules.push_back({std::move(names), *form});
  return rules;
}

Rules read_modelopt(const Settings& holder) {
  const Settings scheme = holder.object("quantization").value_or(holder);
  const std::optional<std::string> algorithm = scheme.text("quant_algo");
  // Then only the cache has scales.
  if (!algorithm) return {};
  if (to_lower_case(*algorithm) == "mixed_precision") return read_mixed_precision(scheme);
  Rules rules;
  add_exceptions(scheme, {"exclude_modules", "ignore"}, rules);
  rules.push_back({{}, read_modelopt_form(scheme)});
  return rules;
}

// DeepSeek-V4's experts have a format of their own.
Rules read_float8(const Settings& scheme, const Settings& config, bool micro_scaled) {
  require_choice(scheme, "fmt", {"e4m3", "float8_e4m3fn"});
  Rules rules = read_mixed_precision(scheme);
  if (scheme.text("expert_dtype") == "fp4" || config.text("expert_dtype") == "fp4") {
    rules.push_back({{"experts"}, kMxfp4Form});
  }
  const QuantizedForm blocks{CodeKind::kFloat8, 8, read_block_width(scheme, "weight_block_size")};
  const Rules rest = rules_for_all_but_exceptions(scheme, micro_scaled ? kMxfp8Form : blocks);
  rules.insert(rules.end(), rest.begin(), rest.end());
  return rules;
}

void add_declaration(const Settings& config, std::string_view key, QuantizationScheme& result) {
  const Settings scheme = config.object(key).value();
  // ModelOpt does not always name itself.
  const bool modelopt = scheme.has("quant_algo") || scheme.has("quantization");
  if (!scheme.has("quant_method") && !modelopt) refuse_scheme(config, key);
  std::string method = to_lower_case(scheme.text("quant_method").value_or("modelopt"));
  if (method.starts_with("modelopt")) method = "modelopt";
  if (method == "awq") {
    result.rules = read_awq(scheme);
  } else if (method == "gptq") {
    result.rules = read_gptq(scheme);
    const auto format = scheme.text(scheme.has("checkpoint_format") ? "checkpoint_format" : "format");
    result.zeros_less_one = to_lower_case(format.value_or("")) != "gptq_v2";
  } else if (method == "compressed-tensors") {
    result.rules = read_compressed_tensors(scheme);
  } else if (method == "modelopt") {
    result.rules = read_modelopt(scheme);
  } else if (method == "fp8" || method == "mxfp8" || method == "fbgemm_fp8") {
    result.rules = read_float8(scheme, config, method == "mxfp8");
  } else if (method == "mxfp4") {
    result.rules = {{{"experts"}, kMxfp4Form}};
  } else {
    refuse_scheme(scheme, "quant_method");
  }
  result.methods.push_back(method);
  if (modelopt) result.methods.emplace_back("modelopt");
}

}  // namespace

int QuantizationScheme::typical_bits() const {
  int bits = 0;
  for (const Rule& rule : rules) {
    if (rule.form && (bits == 0 || rule.form->bits < bits)) bits = rule.form->bits;
  }
  return bits;
}

QuantizationScheme read_quantization_scheme(const Settings& config, const std::optional<Settings>& modelopt_file) {
  QuantizationScheme scheme;
  for (const std::string_view key : {"quantization", "compression_config", "quantization_config"}) {
    if (config.has(key)) add_declaration(config, key, scheme);
  }
  if (modelopt_file) {
    Rules rules = read_modelopt(*modelopt_file);
    if (scheme.rules.empty()) scheme.rules = std::move(rules);
    scheme.methods.emplace_back("modelopt");
  }
  return scheme;
}

}  // namespace estafet
