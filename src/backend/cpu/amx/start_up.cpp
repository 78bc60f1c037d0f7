#include "backend/cpu/amx/amx.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/hash.h"

namespace estafet::cpu::amx {
namespace {

// An odd number, so that the last step is half empty.
constexpr int kCheckedBlocks = 7;
constexpr int kCheckedTerms = kCheckedBlocks * kBlockTerms;
// One register and two, full and not.
constexpr std::array kCheckedRowCounts{1, 7, 16, 17, 31, kMaxProductRows};

using Sums = std::vector<float>;  // kTileColumns for each row

// Exact in bfloat16, so that only the order of the sums sets the kernels apart. Their sizes vary, so that it does.
float checked_value(uint64_t seed) {
  const uint64_t bits = mix64(seed);
  return std::ldexp(static_cast<float>(static_cast<int8_t>(bits)), -7 - static_cast<int>((bits >> 8U) % 8));
}

bool ends_with_bits_of(const Sums& all, const Sums& last) {
  return std::ranges::equal(std::as_bytes(std::span(all).last(last.size())), std::as_bytes(std::span(last)));
}

// Every product takes the last rows of one matrix, so a row's place in the registers varies with their number.
class CheckedRows {
 public:
  CheckedRows() {
    for (size_t i = 0; i < values_.size(); ++i) values_[i] = checked_value(i);
  }

  const float* row(int index) const { return &values_[index * kCheckedTerms]; }
  static Range last(int count) { return {kMaxProductRows - count, kMaxProductRows}; }

 private:
  std::vector<float> values_ = std::vector<float>(kMaxProductRows * kCheckedTerms);
};

class BFloat16Check {
 public:
  explicit BFloat16Check(const Kernels& kernels) : tiles_(kernels.bfloat16), vectors_(kernels.widening) {
    for (size_t i = 0; i < panels_.size(); ++i) panels_[i] = float_to_bfloat16(checked_value(~i));
  }

  std::string run() const {
    constexpr float kTolerance = 1e-4F;
    const Range all = CheckedRows::last(kMaxProductRows);
    const Sums whole = product(tiles_, all, kCheckedTerms, {{0, kCheckedBlocks}});
    for (int row = 0; row < all.end; ++row) {
      const Sums expected = product(vectors_, {row, row + 1}, kCheckedTerms, {{0, kCheckedBlocks}});
      const auto near = [](float a, float b) { return std::abs(a - b) <= kTolerance; };
      if (!std::ranges::equal(expected, std::span(whole).subspan(row * kTileColumns, kTileColumns), near)) {
        return "its bfloat16 products are wrong";
      }
    }
    for (const int count : kCheckedRowCounts) {
      const Sums resumed = product(tiles_, CheckedRows::last(count), kCheckedTerms, {{0, 2}, {2, kCheckedBlocks}});
      if (!ends_with_bits_of(whole, resumed)) {
        return fmt::format("its bfloat16 products change at a row count of {}", count);
      }
    }
    // Attention counts on terms of weight zero to change nothing.
    if (!ends_with_bits_of(product(tiles_, all, 3 * kBlockTerms, {{0, 3}}),
                           product(tiles_, all, 3 * kBlockTerms, {{0, 6}}))) {
      return "its bfloat16 products change with terms that are zero";
    }
    return {};
  }

 private:
  // Of rows that are zero after `terms`.
  Sums product(const ProductKernels& kernels, Range rows, int terms, std::initializer_list<Range> stretches) const {
    std::vector<std::byte> packed(rows.size() * kernels.row_bytes(kCheckedBlocks));
    kernels.pack_tile(rows, terms, 1, packed.data(), [&](int row) { return rows_.row(row); });
    Sums sums(rows.size() * kTileColumns);
    const int64_t bytes = block_bytes(DType::kBFloat16);
    for (const Range blocks : stretches) {
      const std::byte* left = reinterpret_cast<const std::byte*>(panels_.data()) + blocks.begin * bytes;
      kernels.multiply[rows.size()]({.rows = &packed[rows.size() * kernels.row_bytes(blocks.begin)],
                                     .columns = {{left, left + kCheckedBlocks * bytes}, bytes},
                                     .blocks = blocks.size(),
                                     .sums = sums.data(),
                                     .sums_stride = kTileColumns,
                                     .resume = blocks.begin > 0});
    }
    return sums;
  }

  const ProductKernels& tiles_;
  const ProductKernels& vectors_;
  CheckedRows rows_;
  std::vector<uint16_t> panels_ = std::vector<uint16_t>(kCheckedTerms * kTileColumns);
};

// The number of rows decides between tiles and vectors, so here the two must have the same bits.
class IntegerCheck {
 public:
  IntegerCheck(const InstructionSet& set, const GroupFormat& format, bool expanded)
      : vectors_(expanded ? set.compact[static_cast<size_t>(CodeLayout::k8Bits)].expanded
                          : set.quantized.for_codes(format.codes)),
        tiles_(set.matrix_unit),
        format_(format),
        expanded_(expanded) {
    for (size_t i = 0; i < pair_.size(); ++i) pair_[i] = static_cast<std::byte>(mix64(i));
    // In every type of factor, these bytes make a number of moderate size.
    for (int group = 0; group < groups_; ++group) {
      std::byte* header = &pair_[group * format.bytes()];
      for (int i = format.factor_bytes() - 1; i < format.header_bytes(); i += format.factor_bytes()) {
        header[i] = std::byte{0x3c};
      }
    }
  }

  std::string run() const {
    Sums expected(kMaxProductRows * kTileColumns);
    std::vector<std::byte> packed(kMaxProductRows * groups_ * vectors_.row_group_bytes(format_));
    for (int row = 0; row < kMaxProductRows; ++row) {
      vectors_.pack_row(source(row, packed.data()), format_);
      vectors_.multiply[1](product(packed.data(), &expected[row * kTileColumns]));
    }
    for (const int count : kCheckedRowCounts) {
      for (int row = 0; row < count; ++row) {
        tiles_.pack_row(vectors_, source(CheckedRows::last(count).begin + row, packed.data()), format_, row, count);
      }
      Sums sums(count * kTileColumns);
      (expanded_ ? tiles_.multiply_expanded : tiles_.multiply)(product(packed.data(), sums.data()), count);
      if (!ends_with_bits_of(expected, sums)) {
        return fmt::format("its integer products are wrong at a row count of {}", count);
      }
    }
    return {};
  }

 private:
  RowToPack source(int row, std::byte* packed) const {
    return {
        .values = rows_.row(row), .count = kCheckedTerms, .packed = packed, .block_stride = vectors_.row_block_bytes};
  }
  IntegerProduct product(const std::byte* packed, float* sums) const {
    return {.rows = packed,
            .columns = pair_.data(),
            .format = format_,
            .groups = groups_,
            .sums = sums,
            .prefetch = pair_.data()};
  }

  const IntegerKernels& vectors_;
  const MatrixUnitKernels& tiles_;
  GroupFormat format_;
  bool expanded_;
  int groups_ = ceil_div(kCheckedTerms, format_.terms);
  CheckedRows rows_;
  std::vector<std::byte> pair_ = std::vector<std::byte>(groups_ * format_.bytes());
};

}  // namespace

bool processor_has_it() {
  constexpr unsigned kExtendedFeatures = 7;
  constexpr unsigned kTileFeatures = bit_AMXTILE | bit_AMXBF16 | bit_AMXINT8;
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  __get_cpuid_count(kExtendedFeatures, 0, &eax, &ebx, &ecx, &edx);
  // The first subleaf's eax is the number of the last.
  if ((edx & kTileFeatures) != kTileFeatures || (ecx & bit_AVX512VNNI) == 0 || eax < 1) return false;
  __get_cpuid_count(kExtendedFeatures, 1, &eax, &ebx, &ecx, &edx);
  return (eax & bit_AVX512BF16) != 0;
}

// The tiles add 8 KiB to a signal's frame. Linux refuses them if a thread's signal stack could not hold that, and
// afterwards refuses such stacks. The permission covers every thread, and asking again does no harm.
std::string request_tiles() {
  constexpr int64_t kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack
  constexpr int64_t kTileData = 18;
  if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0) return {};
  if (errno == ENOSPC) return "a library has set up a signal stack that is too small for the tiles";
  return fmt::format("the system does not grant the tiles ({}), which takes Linux 5.16 or later", system_error_text());
}

std::string check_products(const InstructionSet& set) {
  constexpr GroupFormat kExpanded{.terms = kRunTerms, .zero = 128, .offsets = true, .factor_type = DType::kFloat32};
  for (const std::string& fault :
       {BFloat16Check(set.kernels).run(), IntegerCheck(set, format_of(Quantization::kInt8), /*expanded=*/false).run(),
        IntegerCheck(set, format_of(Quantization::kInt4), /*expanded=*/false).run(),
        IntegerCheck(set, kExpanded, /*expanded=*/true).run()}) {
    if (!fault.empty()) return fault;
  }
  return {};
}

}  // namespace estafet::cpu::amx
#endif
