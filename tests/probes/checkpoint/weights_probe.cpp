// weights_probe MODEL TENSOR ROWS COLUMNS prints a quantised matrix as float32, first from its values and then from
// its codes if it has them, so that tests can compare both with a reference. It fails if their digests differ.

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/config.h"
#include "checkpoint/gguf/model.h"
#include "checkpoint/weights.h"

namespace estafet {
namespace {

// Uneven, so that reads start inside heads and inside blocks of scales.
constexpr int64_t kRowsAtATime = 7;

// By the definitions of QuantizedForm, and with the promises that it makes checked.
float value_at(const QuantizedForm& form, const QuantizedRows& rows, int64_t at) {
  const auto checked = [](float factor, FactorType type) {
    ESTAFET_CHECK(decode_factor(encode_factor(factor, type) & (~0U >> (32 - bits_of(type))), type) == factor);
    return factor;
  };
  const auto factor = [&](const float* factors, const float* units) {
    const float value = checked(factors[at / form.group_size], form.factor_type);
    return units != nullptr ? value * checked(units[at / form.block_size], form.unit_type) : value;
  };
  const int half_range = form.kind == CodeKind::kSigned ? 1 << (form.bits - 1) : 0;
  const int code = (rows.codes[at] + half_range) % 256;
  ESTAFET_CHECK(code < 1 << form.bits);
  auto level = static_cast<float>(code - half_range);
  if (form.kind == CodeKind::kZeroPoint) level -= rows.offsets[at / form.group_size];
  if (form.kind == CodeKind::kTable) level = form.levels[code];
  if (form.kind == CodeKind::kFloat4) level = static_cast<float>(kDoubledFloat4[code]) / 2;
  if (form.kind == CodeKind::kFloat8) level = float8_to_float(rows.codes[at]);
  return factor(rows.scales, rows.scale_units) * level +
         (form.kind == CodeKind::kOffset ? factor(rows.offsets, rows.offset_units) : 0);
}

void decode_codes(const TensorSource& source, int64_t first, int64_t count, float* values) {
  const QuantizedSource& codes = *source.quantized;
  QuantizedBuffer buffer;
  const QuantizedRows rows = buffer.read(codes, source.columns, first, count);
  for (int64_t at = 0; at < count * source.columns; ++at) {
    const int64_t place = at % source.columns;
    values[at - place + (codes.order ? (*codes.order)[place] : place)] = value_at(codes, rows, at);
  }
}

QuantizationScheme scheme_of(const std::filesystem::path& folder) {
  if (!std::filesystem::exists(folder / "config.json")) return {};
  return read_quantization_scheme(read_model_settings(folder, nullptr), std::nullopt);
}

uint64_t print_tensor(const std::vector<std::string>& args, bool from_codes) {
  const auto file = gguf::is_gguf_file(args[1]) ? std::make_shared<gguf::File>(args[1]) : nullptr;
  const std::unique_ptr<Weights> weights =
      file ? gguf::open_weights(file) : open_safetensors(args[1], scheme_of(args[1]));
  const std::array<int64_t, 2> shape{std::stoi(args[3]), std::stoi(args[4])};
  const TensorSource source = weights->tensor(args[2], shape);
  ESTAFET_CHECK(source.dtype == DType::kFloat32);
  for (int64_t first = 0; first < source.rows && (source.quantized || !from_codes); first += kRowsAtATime) {
    const int64_t count = std::min(kRowsAtATime, source.rows - first);
    std::vector<float> values(count * source.columns);
    if (from_codes) {
      decode_codes(source, first, count, values.data());
    } else {
      source.read_rows(first, count, values.data());
    }
    ESTAFET_CHECK(std::fwrite(values.data(), sizeof(float), values.size(), stdout) == values.size());
  }
  return weights->digest();
}

}  // namespace
}  // namespace estafet

int main(int count, char** arguments) try {
  const std::vector<std::string> args(arguments, arguments + count);
  ESTAFET_CHECK(args.size() == 5);
  const uint64_t digest = estafet::print_tensor(args, /*from_codes=*/false);
  ESTAFET_CHECK(digest == estafet::print_tensor(args, /*from_codes=*/true));
  fmt::print(stderr, "{}", digest);
} catch (const estafet::Error& error) {
  fmt::print(stderr, "{}", error.what());
  return 1;
}
