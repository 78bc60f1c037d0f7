#include "checkpoint/float8.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/types.h"

namespace estafet {
namespace {

constexpr int64_t kFloat8GroupSize = 32;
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

// 0 if none fits.
int64_t block_side(int64_t size, int64_t blocks) {
  if (blocks <= 1) return blocks * size;
  const auto side = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(ceil_div(size, blocks))));
  return ceil_div(size, side) == blocks ? side : 0;
}

int64_t block_row_of(int64_t row, ScaleBlock block) {
  return row / block.matrix_rows * ceil_div(block.matrix_rows, block.rows) + row % block.matrix_rows / block.rows;
}

float scale_at(const uint8_t* scales, std::optional<DType> dtype, int64_t index) {
  constexpr int kExponentBias = 127;
  if (!dtype) return std::ldexp(1.0F, scales[index] - kExponentBias);
  uint32_t bits = 0;
  std::memcpy(&bits, scales + index * size_of(*dtype), size_of(*dtype));
  if (dtype == DType::kFloat32) return std::bit_cast<float>(bits);
  const auto half = static_cast<uint16_t>(bits);
  return dtype == DType::kBFloat16 ? bfloat16_to_float(half) : float16_to_float(half);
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

std::optional<ScaleBlock> find_scale_block(std::span<const int64_t> shape, std::span<const int64_t> scale_shape) {
  if (shape.size() == 3) {
    if (scale_shape.empty() || scale_shape[0] != shape[0]) return {};
    return find_scale_block(shape.subspan(1), scale_shape.subspan(1));
  }
  const int64_t rows = shape[0];
  if (scale_shape.size() > 2) return {};
  const ScaleBlock block{block_side(rows, scale_shape.empty() ? 1 : scale_shape[0]),
                         block_side(shape[1], scale_shape.size() < 2 ? 1 : scale_shape[1]), rows};
  if (block.rows == 0 || block.columns == 0) return {};
  // A list of scales does not say along which side it runs, unless it has one for each row.
  if (scale_shape.size() == 1 && block.rows != 1 && block.rows != rows) return {};
  return block;
}

TensorSource make_float8_source(HashingReader& codes, HashingReader& scales, std::optional<DType> scale_dtype,
                                ScaleBlock block) {
  const int64_t columns = codes.row_bytes();
  const int64_t group_size = std::gcd(kFloat8GroupSize, std::gcd(columns, block.columns));
  const auto read = [=, &codes, &scales](int64_t first, int64_t count, uint8_t* bytes, float* output, float*) {
    codes.read_rows(first, count, bytes);
    const int64_t first_block = block_row_of(first, block);
    const int64_t blocks = count == 0 ? 0 : block_row_of(first + count - 1, block) + 1 - first_block;
    std::vector<uint8_t> stored(blocks * scales.row_bytes());
    scales.read_rows(first_block, blocks, stored.data());
    for (int64_t row = first; row < first + count; ++row) {
      const uint8_t* row_scales = &stored[(block_row_of(row, block) - first_block) * scales.row_bytes()];
      for (int64_t index = 0, column = 0; column < columns; ++index, column += block.columns) {
        const int64_t groups = std::min(block.columns, columns - column) / group_size;
        output = std::fill_n(output, groups, scale_at(row_scales, scale_dtype, index));
      }
    }
  };
  TensorSource source =
      make_quantized_source(codes.rows(), columns, {CodeKind::kFloat8, 8, static_cast<int>(group_size), read});
  if (group_size != kFloat8GroupSize) source.quantized.reset();
  return source;
}

}  // namespace estafet
