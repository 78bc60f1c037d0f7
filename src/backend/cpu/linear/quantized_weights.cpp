#include "backend/cpu/linear/quantized_weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace estafet::cpu {
namespace {

// Right only for values that a float16 holds.
uint16_t exact_float16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const float magnitude = std::abs(value);
  const uint32_t fields =
      magnitude < 0x1p-14F ? static_cast<uint32_t>(magnitude * 0x1p24F) : (bits >> 13U) - (112U << 10U);
  return static_cast<uint16_t>(((bits >> 16U) & 0x8000U) | (fields & 0x7fffU));
}

float read_factor(const std::byte* factor, DType type) {
  float value = 0;
  uint16_t half = 0;
  if (type == DType::kFloat32) {
    std::memcpy(&value, factor, sizeof(value));
    return value;
  }
  std::memcpy(&half, factor, sizeof(half));
  return type == DType::kBFloat16 ? bfloat16_to_float(half) : float16_to_float(half);
}

// False if the value does not fit.
bool write_factor(float value, DType type, std::byte* factor) {
  if (type == DType::kFloat32) {
    std::memcpy(factor, &value, sizeof(value));
    return true;
  }
  const uint16_t half = type == DType::kBFloat16 ? float_to_bfloat16(value) : exact_float16(value);
  std::memcpy(factor, &half, sizeof(half));
  return read_factor(factor, type) == value;
}

bool first_rows_fit(std::span<const TensorSource> sources, const GroupFormat& format) {
  CodePacker packer(format);
  std::vector<std::byte> pair(sources.front().columns / format.terms * format.bytes());
  return std::ranges::all_of(sources, [&](const TensorSource& source) {
    return packer.pack(source, 0, static_cast<int>(std::min<int64_t>(source.rows, kPanelColumns)), pair.data(), 0);
  });
}

void unmix(std::span<float> terms) {
  for (size_t distance = 1; distance < terms.size(); distance *= 2) {
    for (size_t i = 0; i < terms.size(); ++i) {
      if ((i & distance) == 0) terms[i] += std::exchange(terms[i + distance], terms[i] - terms[i + distance]);
    }
  }
  for (size_t i = 0; i < terms.size(); ++i) terms[i] *= kMixSigns[i];
}

}  // namespace

std::optional<GroupFormat> exact_format(std::span<const TensorSource> sources) {
  if (!sources.front().quantized) return std::nullopt;
  const CodeKind kind = sources.front().quantized->kind;
  GroupFormat format{.codes = Codes::kNibbles, .terms = kShortGroupTerms, .offsets = kind == CodeKind::kOffset};
  for (const TensorSource& source : sources) {
    if (!source.quantized || source.quantized->kind != kind) return std::nullopt;
    const bool one_level = source.quantized->block_size == 0 && !source.quantized->order;
    if (!one_level || (kind != CodeKind::kSigned && kind != CodeKind::kOffset && kind != CodeKind::kFloat8)) return {};
    const int group_size = source.quantized->group_size;
    ESTAFET_CHECK(group_size > 0 && group_size % kBlockTerms == 0 && source.columns % group_size == 0);
    if (group_size % format.terms != 0) format.terms = kBlockTerms;
    if (source.quantized->bits > 4) format.codes = kind == CodeKind::kFloat8 ? Codes::kFloat8 : Codes::kBytes;
  }
  if (kind == CodeKind::kSigned) format.zero = format.codes == Codes::kNibbles ? 8 : 128;
  for (const DType type : {DType::kFloat16, DType::kBFloat16}) {
    format.factor_type = type;
    if (first_rows_fit(sources, format)) return format;
  }
  format.factor_type = DType::kFloat32;
  return format;
}

bool CodePacker::pack(const TensorSource& source, int64_t first_row, int count, std::byte* pair, int first_column) {
  const int group_size = source.quantized->group_size;
  const int64_t row_factors = source.columns / group_size;
  codes_.resize(count * source.columns);
  scales_.resize(count * row_factors);
  offsets_.resize(scales_.size());
  source.quantized->read_rows(first_row, count, {codes_.data(), scales_.data(), offsets_.data()});
  bool exact = true;
  for (int64_t term = 0; term < source.columns; term += format_.terms, pair += format_.bytes()) {
    const int64_t source_group = term / group_size;
    for (int row = 0; row < count; ++row) {
      const int column = first_column + row;
      const int64_t index = row * row_factors + source_group;
      std::byte* factor = pair + column * format_.factor_bytes();
      exact &= write_factor(scales_[index], format_.factor_type, factor);
      if (format_.offsets) exact &= write_factor(offsets_[index], format_.factor_type, factor + format_.scales_bytes());
      write_codes(&codes_[row * source.columns + term], pair + format_.header_bytes() + column * kWordBytes);
    }
  }
  return exact;
}

// Adding `zero` to a two's complement code flips its top bit.
void CodePacker::write_codes(const uint8_t* codes, std::byte* word) const {
  constexpr uint32_t kEachByte = 0x01010101;
  constexpr uint32_t kLowNibbles = 0xf * kEachByte;
  const bool nibbles = format_.codes == Codes::kNibbles;
  const uint32_t flipped = format_.zero * kEachByte;
  const int lines = format_.lines();
  for (int line = 0; line < lines; ++line, word += kCodeLineBytes) {
    uint32_t first = 0;
    std::memcpy(&first, codes, kWordBytes);
    codes += kWordBytes;
    first ^= flipped;
    if (nibbles) {
      uint32_t second = 0;
      std::memcpy(&second, codes, kWordBytes);
      codes += kWordBytes;
      first = (first & kLowNibbles) | (((second ^ flipped) & kLowNibbles) << 4U);
    }
    std::memcpy(word, &first, kWordBytes);
  }
}

void decode_column(const std::byte* pair, const GroupFormat& format, int column, std::span<float> values) {
  const unsigned mask = format.codes == Codes::kNibbles ? 0xf : 0xff;
  const int line_terms = format.terms_per_line();
  for (size_t next = 0; next < values.size(); next += format.terms, pair += format.bytes()) {
    const std::byte* factor = pair + column * format.factor_bytes();
    const float scale = read_factor(factor, format.factor_type);
    const float offset = format.offsets ? read_factor(factor + format.scales_bytes(), format.factor_type) : 0;
    const std::byte* word = pair + format.header_bytes() + column * kWordBytes;
    std::array<float, kMaxGroupTerms> terms{};
    for (int line = 0; line < format.lines(); ++line, word += kCodeLineBytes) {
      for (int term = 0; term < line_terms; ++term) {
        const auto code = static_cast<uint8_t>((std::to_integer<unsigned>(word[term % 4]) >> (term / 4 * 4)) & mask);
        const float level = format.codes == Codes::kFloat8 ? float8_to_float(code) : code - format.zero;
        terms[line * line_terms + term] = scale * level + offset;
      }
    }
    if (format.mixed) unmix(std::span(terms).first(format.terms));
    std::copy_n(terms.begin(), std::min<size_t>(format.terms, values.size() - next), &values[next]);
  }
}

}  // namespace estafet::cpu
