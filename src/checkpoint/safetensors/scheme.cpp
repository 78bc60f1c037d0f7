#include "checkpoint/safetensors/scheme.h"

#include <bit>
#include <optional>
#include <string>
#include <string_view>

namespace estafet {
namespace {

constexpr std::string_view kOnlyFloat8 =
    "the only quantised safetensors that are supported are FP8 (E4M3) and MXFP8; use one of those, a GGUF file, or a "
    "checkpoint in BF16, F16 or F32";

[[noreturn]] void refuse_scheme(const Settings& settings, std::string_view key) {
  settings.reject(key, kOnlyFloat8, ErrorKind::kUnsupported);
}

// Blocks are later told from the shape of their scales, which settles only a power of two.
void check_block_sides(const Settings& settings, std::string_view key) {
  for (const int side : settings.integers(key)) {
    if (side > 0 && !std::has_single_bit(static_cast<unsigned>(side))) {
      settings.reject(key, "only powers of two are supported", ErrorKind::kUnsupported);
    }
  }
}

void check_compressed_tensors(const Settings& scheme) {
  const std::optional<std::string> format = scheme.text("format");
  if (format != "float-quantized" && format != "mxfp8-quantized" && format != "naive-quantized") {
    refuse_scheme(scheme, "format");
  }
  if (const auto transforms = scheme.object("transform_config"); transforms && !transforms->keys().empty()) {
    scheme.reject("transform_config", "transforms are not supported", ErrorKind::kUnsupported);
  }
  const std::optional<Settings> groups = scheme.object("config_groups");
  if (!groups) return;
  for (const std::string& name : groups->keys()) {
    const std::optional<Settings> weights = groups->object(name)->object("weights");
    if (!weights) continue;
    if (weights->text("type") != "float") refuse_scheme(*weights, "type");
    if (weights->integer("num_bits") != 8) refuse_scheme(*weights, "num_bits");
    if (!weights->flag("symmetric").value_or(true)) refuse_scheme(*weights, "symmetric");
    check_block_sides(*weights, "block_structure");
    check_block_sides(*weights, "group_size");
  }
}

void check_modelopt(const Settings& scheme) {
  const Settings inner = scheme.object("quantization").value_or(scheme);
  const std::optional<std::string> algorithm = inner.text("quant_algo");
  if (algorithm != "FP8" && algorithm != "FP8_PER_CHANNEL_PER_TOKEN" && algorithm != "MXFP8") {
    refuse_scheme(inner, "quant_algo");
  }
}

void check_scheme(const Settings& scheme) {
  const std::optional<std::string> method = scheme.text("quant_method");
  if (method == "compressed-tensors") {
    check_compressed_tensors(scheme);
  } else if (method == "modelopt") {
    check_modelopt(scheme);
  } else if (method == "fp8" || method == "mxfp8" || method == "fbgemm_fp8") {
    if (scheme.text("fmt").value_or("e4m3") != "e4m3") refuse_scheme(scheme, "fmt");
    check_block_sides(scheme, "weight_block_size");
  } else {
    refuse_scheme(scheme, "quant_method");
  }
}

}  // namespace

bool declares_float8(const Settings& config) {
  bool declared = false;
  for (const std::string_view key : {"quantization_config", "compression_config", "quantization"}) {
    const std::optional<Settings> scheme = config.object(key);
    if (!scheme) continue;
    if (!scheme->has("quant_method")) refuse_scheme(config, key);
    check_scheme(*scheme);
    declared = true;
  }
  return declared;
}

}  // namespace estafet
