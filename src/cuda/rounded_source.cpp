#include "cuda/rounded_source.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "backend/cpu/kernels/kernels.h"
#include "base/source_reading.h"
#include "base/types.h"

namespace estafet::cuda {
namespace {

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
