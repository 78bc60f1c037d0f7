#include "backend/cpu/kernels/compact_format.h"

#include <limits>

#include "base/error.h"

namespace estafet::cpu {
namespace {

constexpr int kLargestDoubledFloat4 = 12;

CodeLayout code_layout_of(const QuantizedForm& form) {
  if (form.kind == CodeKind::kFloat4) return CodeLayout::kSmallTable;
  if (form.kind == CodeKind::kTable) return CodeLayout::kWideTable;
  ESTAFET_CHECK(form.bits == 8 || (form.bits >= 2 && form.bits <= 6));
  return form.bits == 8 ? CodeLayout::k8Bits : static_cast<CodeLayout>(form.bits - 2);
}

// Codes are centred so that their sums fit 16 bits. That rounds a free offset anew, so it is done only where needed.
int zero_code_of(const QuantizedForm& form, bool integer_products) {
  if (form.kind == CodeKind::kFloat4) return kLargestDoubledFloat4;
  if (form.kind == CodeKind::kTable) return 128;
  const bool centred = form.kind != CodeKind::kOffset || (integer_products && (form.bits == 5 || form.bits == 6));
  return centred && form.kind != CodeKind::kFloat8 ? 1 << (form.bits - 1) : 0;
}

bool is_group_format(const QuantizedForm& form) {
  const bool floats = bits_of(form.factor_type) >= 16 && form.block_size == 0;
  // FP8 is only ever widened, which takes groups of any length.
  if (form.kind == CodeKind::kFloat8) return floats && form.group_size >= kRunTerms;
  return floats && form.group_size == kRunTerms && (form.bits == 4 || form.bits == 8) &&
         (form.kind == CodeKind::kSigned || form.kind == CodeKind::kOffset);
}

}  // namespace

CompactFormat compact_format_of(const QuantizedForm& form, bool integer_products) {
  CompactFormat format{.form = form, .layout = code_layout_of(form)};
  const bool float8 = form.kind == CodeKind::kFloat8;
  // Reading in place is worth a byte more for each scale.
  if (float8 && form.factor_type == FactorType::kExponent) format.form.factor_type = FactorType::kBFloat16;
  format.in_place = is_group_format(format.form);

  GroupFormat& groups = format.groups;
  groups.zero = zero_code_of(form, integer_products);
  groups.offsets = form.has_offsets();
  if (format.in_place) {
    groups.codes = form.bits == 4 ? Codes::kNibbles : Codes::kBytes;
    groups.terms = form.group_size;
    groups.factor_type = dtype_of(format.form.factor_type);
  } else {
    groups.terms = form.bits == 6 ? kBlockTerms : std::min(form.group_size, kRunTerms);
    groups.factor_type = DType::kFloat32;
    // If half of a group's products sum to 16 bits even with the zero left in, taking it off later saves an integer
    // addition for each group.
    const int largest = form.kind == CodeKind::kFloat4  ? 2 * groups.zero
                        : form.kind == CodeKind::kTable ? 255
                                                        : (1 << form.bits) - 1;
    groups.late_zero = largest * groups.terms / 2 * 127 <= std::numeric_limits<int16_t>::max();
  }
  if (float8) groups.codes = Codes::kFloat8;

  const std::array<int8_t, 16>& levels = form.kind == CodeKind::kFloat4 ? kDoubledFloat4 : form.levels;
  std::ranges::transform(levels, format.table.begin(), [&](int level) { return level + groups.zero; });
  return format;
}

}  // namespace estafet::cpu
