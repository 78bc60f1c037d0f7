#include "backend/cpu/linear/quantized_weights.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

namespace estafet::cpu {
namespace {

// A word for each four consecutive codes of a run.
using Quads = std::array<uint32_t, kRunQuads>;

constexpr uint32_t kEachByteOfQuad = 0x01010101;

// Writes kWidth bits of each code, from bit `place` up, down a column.
template <int kWidth>
void write_plane(const Quads& quads, unsigned place, std::byte* column) {
  constexpr unsigned kQuadsPerLine = 8 / kWidth;
  constexpr uint32_t kMask = ((1U << kWidth) - 1) * kEachByteOfQuad;
  for (unsigned line = 0; line < kWidth; ++line, column += kCodeLineBytes) {
    uint32_t word = 0;
    for (unsigned i = 0; i < kQuadsPerLine; ++i) {
      word |= ((quads[line * kQuadsPerLine + i] >> place) & kMask) << (i * kWidth);
    }
    std::memcpy(column, &word, sizeof(word));
  }
}

void write_run(const Quads& quads, int bits, std::byte* column) {
  const int low = low_plane_bits(bits);
  if (low == 8) write_plane<8>(quads, 0, column);
  if (low == 4) write_plane<4>(quads, 0, column);
  if (low == 2) write_plane<2>(quads, 0, column);
  if (bits - low == 2) write_plane<2>(quads, low, column + low * kCodeLineBytes);
  if (bits - low == 1) write_plane<1>(quads, low, column + low * kCodeLineBytes);
}

// The `width` bits that a plane has of one term.
unsigned read_plane(const std::byte* column, int width, int term) {
  const int quad = term / kWordBytes;
  const auto byte = std::to_integer<unsigned>(column[quad * width / 8 * kCodeLineBytes + term % kWordBytes]);
  return (byte >> (quad * width % 8)) & ((1U << width) - 1);
}

void write_factor(float value, FactorType type, std::byte* factors, int column) {
  const uint32_t bits = encode_factor(value, type);
  if (bits_of(type) == 32) std::memcpy(factors + column * sizeof(uint32_t), &bits, sizeof(uint32_t));
  if (bits_of(type) == 16) std::memcpy(factors + column * sizeof(uint16_t), &bits, sizeof(uint16_t));
  if (bits_of(type) == 8) factors[column] = static_cast<std::byte>(bits);
}

float read_factor(const std::byte* factors, FactorType type, int column) {
  const int bytes = bits_of(type) / 8;
  uint32_t bits = 0;
  std::memcpy(&bits, factors + column * bytes, bytes);
  return decode_factor(bits, type);
}

void write_group_factors(float scale, float offset, const CompactFormat& format, std::byte* factors, int column) {
  const QuantizedForm& form = format.form;
  if (form.factor_type == FactorType::kUint4) {
    factors[column] = static_cast<std::byte>(static_cast<int>(scale + 16 * offset));
    return;
  }
  write_factor(scale, form.factor_type, factors, column);
  std::byte* offsets = factors + format.scales_bytes();
  if (form.kind == CodeKind::kOffset) write_factor(offset, form.factor_type, offsets, column);
  if (form.kind == CodeKind::kZeroPoint) offsets[column] = static_cast<std::byte>(static_cast<int>(offset));
}

// A scale and an offset.
std::pair<float, float> read_group_factors(const std::byte* factors, const CompactFormat& format, int column) {
  const QuantizedForm& form = format.form;
  if (form.factor_type == FactorType::kUint4) {
    const auto both = std::to_integer<unsigned>(factors[column]);
    return {both & 0xfU, both >> 4U};
  }
  const float scale = read_factor(factors, form.factor_type, column);
  const std::byte* offsets = factors + format.scales_bytes();
  if (form.kind == CodeKind::kOffset) return {scale, read_factor(offsets, form.factor_type, column)};
  return {scale, form.kind == CodeKind::kZeroPoint ? std::to_integer<int>(offsets[column]) : 0};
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

void pack_codes(const QuantizedRows& rows, int count, int inputs, const CompactFormat& format, std::byte* pair,
                int first_column) {
  const QuantizedForm& form = format.form;
  const int64_t blocks = form.block_size > 0 ? inputs / form.block_size : 0;
  for (int block = 0; block < blocks; ++block) {
    std::byte* units = pair + format.offset_of(block * form.block_size);
    for (int row = 0; row < count; ++row) {
      write_factor(rows.scale_units[row * blocks + block], form.unit_type, units, first_column + row);
      if (!form.has_offset_units()) continue;
      write_factor(rows.offset_units[row * blocks + block], form.unit_type, units + format.unit_bytes(),
                   first_column + row);
    }
  }
  const int64_t groups = inputs / form.group_size;
  for (int group = 0; group < groups; ++group) {
    std::byte* factors = pair + format.factors_of(group * form.group_size);
    for (int row = 0; row < count; ++row) {
      const int64_t index = row * groups + group;
      write_group_factors(rows.scales[index], form.has_offsets() ? rows.offsets[index] : 0, format, factors,
                          first_column + row);
    }
  }
  // Adding half of their range to two's complement codes flips their top bit.
  const uint32_t flipped = form.kind == CodeKind::kSigned ? kEachByteOfQuad << (form.bits - 1U) : 0;
  for (int term = 0; term < inputs; term += kRunTerms) {
    std::byte* lines = pair + format.codes_of(term);
    for (int row = 0; row < count; ++row) {
      Quads quads;
      std::memcpy(quads.data(), rows.codes + int64_t{row} * inputs + term, kRunTerms);
      for (uint32_t& quad : quads) quad ^= flipped;
      write_run(quads, form.bits, lines + (first_column + row) * kWordBytes);
    }
  }
}

void decode_column(const std::byte* pair, const CompactFormat& format, int column, std::span<float> values) {
  const QuantizedForm& form = format.form;
  const int inputs = count_of(values);
  const int low = low_plane_bits(form.bits);
  const unsigned half_range = form.kind == CodeKind::kSigned ? 1U << (form.bits - 1U) : 0;
  QuantizedSource stored{form};
  stored.read_rows = [&](int64_t /*first*/, int64_t /*count*/, const QuantizedRows& row) {
    for (int block = 0; form.block_size > 0 && block < inputs / form.block_size; ++block) {
      const std::byte* units = pair + format.offset_of(block * form.block_size);
      row.scale_units[block] = read_factor(units, form.unit_type, column);
      if (form.has_offset_units()) {
        row.offset_units[block] = read_factor(units + format.unit_bytes(), form.unit_type, column);
      }
    }
    for (int group = 0; group < inputs / form.group_size; ++group) {
      const auto [scale, offset] =
          read_group_factors(pair + format.factors_of(group * form.group_size), format, column);
      row.scales[group] = scale;
      if (form.has_offsets()) row.offsets[group] = offset;
    }
    for (int first = 0; first < inputs; first += kRunTerms) {
      const std::byte* words = pair + format.codes_of(first) + column * kWordBytes;
      for (int term = 0; term < kRunTerms; ++term) {
        unsigned code = read_plane(words, low, term);
        if (form.bits > low) code |= read_plane(words + low * kCodeLineBytes, form.bits - low, term) << low;
        row.codes[first + term] = static_cast<uint8_t>(code - half_range);
      }
    }
  };
  QuantizedBuffer buffer;
  decode_weights(form, buffer.read(stored, inputs, 0, 1), values);
}

void decode_mixed_column(const std::byte* pair, const GroupFormat& format, int column, std::span<float> values) {
  const int width = format.codes == Codes::kNibbles ? 4 : 8;
  for (size_t next = 0; next < values.size(); next += format.terms, pair += format.bytes()) {
    const float scale = read_factor(pair, FactorType::kBFloat16, column);
    const std::byte* words = pair + format.header_bytes() + column * kWordBytes;
    std::array<float, kMaxGroupTerms> terms{};
    for (int term = 0; term < format.terms; ++term) {
      terms[term] = scale * static_cast<float>(static_cast<int>(read_plane(words, width, term)) - format.zero) + 0.0F;
    }
    unmix(std::span(terms).first(format.terms));
    std::copy_n(terms.begin(), std::min<size_t>(format.terms, values.size() - next), &values[next]);
  }
}

}  // namespace estafet::cpu
