#include "cuda/code_packing.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "backend/cpu/kernels/kernels.h"
#include "base/dtype.h"
#include "base/types.h"

namespace estafet::cuda {
namespace {

// A group of 2^24 terms stands for a whole row, since no row is longer.
constexpr int kWholeRowShift = 24;
// Levels are stored with this added.
constexpr int kByteZero = 128;

// A size that is no power of two is cut into groups that repeat its factors.
int group_shift_of(int size, int64_t columns) {
  return size == columns ? kWholeRowShift : std::countr_zero(static_cast<unsigned>(size));
}

// E2M1's levels are doubled, so its scales are halved.
float scale_ratio(const QuantizedForm& form) { return form.kind == CodeKind::kFloat4 ? 0.5F : 1; }

FactorStorage storage_of(const QuantizedForm& form) {
  if (bits_of(form.factor_type) <= 8) {
    return form.kind == CodeKind::kZeroPoint ? FactorStorage::kFloat32 : FactorStorage::kListed;
  }
  if (form.factor_type == FactorType::kFloat32 || scale_ratio(form) != 1) return FactorStorage::kFloat32;
  return form.factor_type == FactorType::kFloat16 ? FactorStorage::kFloat16 : FactorStorage::kBFloat16;
}

int stored_bytes(FactorStorage storage) {
  if (storage == FactorStorage::kListed) return 1;
  return storage == FactorStorage::kFloat32 ? 4 : 2;
}

void set_code_type(const QuantizedForm& form, Coding& coding) {
  if (form.kind == CodeKind::kTable || form.kind == CodeKind::kFloat4) {
    const std::array<int8_t, 16>& levels = form.kind == CodeKind::kTable ? form.levels : kDoubledFloat4;
    for (size_t code = 0; code < levels.size(); ++code) {
      coding.levels[code / 4] |= static_cast<uint32_t>(levels[code] + kByteZero) << (code % 4 * 8);
    }
    coding.codes = CodeType::kListedNibbles;
    coding.zero = kByteZero;
  } else if (form.kind == CodeKind::kFloat8) {
    coding.codes = CodeType::kFloat8;
  } else {
    const int bits = round_up(std::max(form.bits, 4), 2);
    coding.codes = bits == 4 ? CodeType::kNibbles : bits == 6 ? CodeType::kSixBits : CodeType::kBytes;
    if (form.kind == CodeKind::kSigned) coding.zero = static_cast<float>(1 << (bits - 1));
  }
}

// One column of a quantised pair, whose layout is in group_format.h.
void unpack_column(const std::byte* pair, const cpu::GroupFormat& format, int groups, int column, QuantizedRows row) {
  for (int group = 0; group < groups; ++group, pair += format.bytes()) {
    uint16_t scale = 0;
    std::memcpy(&scale, pair + column * sizeof scale, sizeof scale);
    *row.scales++ = bfloat16_to_float(scale);
    const unsigned mask = format.codes == cpu::Codes::kNibbles ? 0xf : 0xff;
    const std::byte* word = pair + format.header_bytes() + column * cpu::kWordBytes;
    for (int line = 0; line < format.lines(); ++line, word += cpu::kCodeLineBytes) {
      for (int shift = 0; shift < format.terms_per_line(); shift += cpu::kWordBytes) {
        for (int byte = 0; byte < cpu::kWordBytes; ++byte) {
          *row.codes++ = static_cast<uint8_t>((std::to_integer<unsigned>(word[byte]) >> shift & mask) - format.zero);
        }
      }
    }
  }
}

}  // namespace

std::optional<Coding> coding_of(const QuantizedForm& form, int64_t columns) {
  Coding coding{.storage = storage_of(form)};
  if (form.block_size > 0 && coding.storage != FactorStorage::kListed) return std::nullopt;
  set_code_type(form, coding);
  if (form.has_offsets()) coding.offsets = form.kind == CodeKind::kOffset ? OffsetUse::kAdded : OffsetUse::kZeroPoint;
  coding.factors = {.group_shift = group_shift_of(form.group_size, columns),
                    .record_bytes = stored_bytes(coding.storage) * (form.has_offsets() ? 2 : 1)};
  if (form.block_size > 0) {
    coding.units = {.group_shift = group_shift_of(form.block_size, columns),
                    .record_bytes = stored_bytes(FactorStorage::kFloat32) * (form.has_offset_units() ? 2 : 1)};
  }
  return coding;
}

std::array<float, 256> factor_list_of(const QuantizedForm& form) {
  std::array<float, 256> list{};
  for (uint32_t bits = 0; bits < list.size(); ++bits) {
    list[bits] = decode_factor(bits, form.factor_type) * scale_ratio(form);
  }
  return list;
}

StripPacker::StripPacker(const Coding& coding, int terms, int strips)
    : codes(size_t{1} * strips * terms * coding.piece_bytes()),
      factors(size_t{1} * strips * coding.factors.strip_bytes(terms)),
      units(size_t{1} * strips * coding.units.strip_bytes(terms)),
      coding_(coding),
      terms_(terms) {}

void StripPacker::write_row(const QuantizedForm& form, const QuantizedRows& rows, int row) {
  write_codes(form, rows.codes, row);
  const auto for_each_record = [&](const FactorPlane& plane, std::vector<std::byte>& strips, const auto& write) {
    for (int term = 0; term < terms_ && plane.record_bytes > 0; term += 1 << plane.group_shift) {
      write(term, &strips[int64_t{row / kMmaRows} * plane.strip_bytes(terms_) + plane.place_of(row % kMmaRows, term)]);
    }
  };
  for_each_record(coding_.factors, factors, [&](int term, std::byte* record) {
    const int group = term / form.group_size;
    write_factor(form, rows.scales[group], record);
    if (form.has_offsets()) write_factor(form, rows.offsets[group], record + stored_bytes(coding_.storage));
  });
  for_each_record(coding_.units, units, [&](int term, std::byte* record) {
    const int block = term / form.block_size;
    std::memcpy(record, &rows.scale_units[block], sizeof(float));
    if (form.has_offset_units()) std::memcpy(record + sizeof(float), &rows.offset_units[block], sizeof(float));
  });
}

// Adding the zero to a two's complement code flips its top bit.
void StripPacker::write_codes(const QuantizedForm& form, const uint8_t* source, int row) {
  const unsigned flipped = form.kind == CodeKind::kSigned ? static_cast<unsigned>(coding_.zero) : 0;
  const int piece_bytes = coding_.piece_bytes();
  std::byte* piece = &codes[(int64_t{row / kMmaRows} * terms_ + row % kMmaRows) * piece_bytes];
  for (int term = 0; term < terms_; term += kMmaDepth, piece += kMmaRows * piece_bytes) {
    std::array<uint8_t, kMmaDepth> bytes{};
    std::memcpy(bytes.data(), source + term, kMmaDepth);
    for (uint8_t& code : bytes) code ^= flipped;
    if (piece_bytes == kMmaDepth) {
      std::memcpy(piece, bytes.data(), kMmaDepth);
      continue;
    }
    for (size_t i = 0; i < kMmaDepth / 2; ++i) {
      piece[i] = static_cast<std::byte>((bytes[2 * i] & 0xfU) | (bytes[2 * i + 1] & 0xfU) << 4U);
    }
    if (coding_.codes != CodeType::kSixBits) continue;
    uint32_t upper_bits = 0;
    for (int i = 0; i < kMmaDepth; ++i) upper_bits |= (bytes[i] >> 4U & 3U) << upper_bits_place(i);
    std::memcpy(piece + kMmaDepth / 2, &upper_bits, sizeof upper_bits);
  }
}

void StripPacker::write_factor(const QuantizedForm& form, float value, std::byte* destination) const {
  const uint32_t bits = coding_.storage == FactorStorage::kFloat32 ? std::bit_cast<uint32_t>(value * scale_ratio(form))
                                                                   : encode_factor(value, form.factor_type);
  std::memcpy(destination, &bits, stored_bytes(coding_.storage));
}

TensorSource rounded_source(const TensorSource& source, Quantization quantization,
                            std::span<const cpu::GroupFeedback> feedback) {
  // Every instruction set gives the same codes.
  static const auto kQuantizePanel = cpu::choose_instruction_set("").quantized.quantize_panel;
  const cpu::GroupFormat format = cpu::format_of(quantization);
  const int groups = ceil_div(static_cast<int>(source.columns), format.terms);
  const int64_t terms = int64_t{groups} * format.terms;
  const QuantizedForm form{.bits = format.codes == cpu::Codes::kNibbles ? 4 : 8,
                           .group_size = format.terms,
                           .factor_type = FactorType::kBFloat16};
  const auto read_rows = [=](int64_t first, int64_t count, const QuantizedRows& rows) {
    std::vector<std::byte> panel(terms * cpu::kLineBytes);
    std::vector<std::byte> pair(size_t{1} * groups * format.bytes());
    for (int64_t done = 0; done < count; done += cpu::kPanelColumns) {
      const int columns = static_cast<int>(std::min<int64_t>(cpu::kPanelColumns, count - done));
      const std::vector<float> values = read_as_float32(source, first + done, columns);
      for (int column = 0; column < columns; ++column) {
        cpu::write_column(panel.data(), column, reinterpret_cast<const std::byte*>(&values[column * source.columns]),
                          source.columns);
      }
      kQuantizePanel(
          {.panel = panel.data(), .format = format, .groups = groups, .pair = pair.data(), .feedback = feedback});
      for (int column = 0; column < columns; ++column) {
        unpack_column(pair.data(), format, groups, column, rows.after((done + column) * terms, form));
      }
    }
  };
  return {.rows = source.rows, .columns = terms, .quantized = QuantizedSource{form, read_rows}};
}

uint64_t mix_sign_bits() {
  uint64_t bits = 0;
  for (size_t term = 0; term < cpu::kMixSigns.size(); ++term) bits |= uint64_t{cpu::kMixSigns[term] < 0} << term;
  return bits;
}

}  // namespace estafet::cuda
