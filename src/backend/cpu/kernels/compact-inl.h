// Highway includes this file once for each instruction set.
#if defined(ESTAFET_CPU_COMPACT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ESTAFET_CPU_COMPACT_INL_H
#undef ESTAFET_CPU_COMPACT_INL_H
#else
#define ESTAFET_CPU_COMPACT_INL_H
#endif

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "backend/cpu/kernels/compact_kernels.h"
#include "backend/cpu/kernels/integer_product-inl.h"

// Reads the codes and the factors of CompactFormat. A vector spans columns.

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

template <int kBits, bool kTable = false>
class CodeReader {
 public:
  static constexpr int kRunBytes = kBits * kCodeLineBytes;

  HWY_INLINE CodeReader() = default;
  explicit HWY_INLINE CodeReader(const CompactFormat& format)
      : table_(hn::LoadDup128(kUnsignedBytes, format.table.data())) {}

  // Four terms of each column, as bytes. `lines` is at the vector's first column.
  HWY_INLINE Ints read(const std::byte* lines, int quad) const {
    constexpr int kLowBits = low_plane_bits(kBits);
    const Ints low = field<kLowBits, 0>(lines, quad);
    if constexpr (kTable) {
      return hn::BitCast(kInts, hn::TableLookupBytes(table_, hn::BitCast(kUnsignedBytes, low)));
    } else if constexpr (kBits > kLowBits) {
      return hn::Or(low, field<kBits - kLowBits, kLowBits>(lines + kLowBits * kCodeLineBytes, quad));
    } else {
      return low;
    }
  }

 private:
  // A quad's bits in one plane, moved to bit kPlace of their bytes.
  template <int kWidth, int kPlace>
  static HWY_INLINE Ints field(const std::byte* plane, int quad) {
    constexpr int kQuadsPerLine = 8 / kWidth;
    const Ints words = load_ints(plane + quad / kQuadsPerLine * kCodeLineBytes);
    if constexpr (kWidth == 8) {
      return words;
    } else {
      const int shift = quad % kQuadsPerLine * kWidth - kPlace;
      return hn::And(shift >= 0 ? hn::ShiftRightSame(words, shift) : hn::ShiftLeftSame(words, -shift),
                     hn::Set(kInts, (((1 << kWidth) - 1) << kPlace) * 0x01010101));
    }
  }

  hn::Vec<decltype(kUnsignedBytes)> table_ = hn::Zero(kUnsignedBytes);
};

template <typename Byte, class Tag>
HWY_INLINE auto promote_bytes(Tag tag, const std::byte* bytes) {
  const hn::Rebind<Byte, Tag> narrow;
  return hn::PromoteTo(tag, hn::LoadU(narrow, reinterpret_cast<const Byte*>(bytes)));
}

// The scales and offsets of one group after another, times their units.
template <FactorType kType>
class FactorReader {
 public:
  explicit HWY_INLINE FactorReader(const CompactFormat& format) : format_(format) {
    for (Floats& unit : scale_units_) unit = constant_unit();
    for (Floats& unit : offset_units_) unit = hn::Set(kFloats, 1);
  }

  HWY_INLINE void read_units(const std::byte* units) {
    const DType type = dtype_of(format_.form.unit_type);
#pragma nounroll
    for (int v = 0; v < kGroupVectors; ++v) {
      scale_units_[v] = hn::Mul(load_factors(units, type, v * kLanes), constant_unit());
      if (format_.form.has_offset_units()) {
        offset_units_[v] = load_factors(units + format_.unit_bytes(), type, v * kLanes);
      }
    }
  }

  // Writes the header of an expanded group.
  HWY_INLINE void read_group(const std::byte* factors, CodeKind kind, int zero, float* header) const {
    constexpr int kScalesBytes = kGroupColumns * std::max(bits_of(kType), 8) / 8;
    const std::byte* offsets = kType == FactorType::kUint4 ? factors : factors + kScalesBytes;
    const Floats zeros = hn::Set(kFloats, static_cast<float>(zero));
#pragma unroll
    for (int v = 0; v < kGroupVectors; ++v) {
      const int column = v * kLanes;
      const Floats scale = hn::Mul(load(factors, column, /*upper=*/false), scale_units_[v]);
      hn::Store(scale, kFloats, header + column);
      if (kind == CodeKind::kZeroPoint) {
        const Floats points = hn::ConvertTo(kFloats, promote_bytes<uint8_t>(kInts, offsets + column));
        hn::Store(hn::Mul(hn::Sub(zeros, points), scale), kFloats, header + kGroupColumns + column);
      } else if (kind == CodeKind::kOffset) {
        const Floats offset = hn::Mul(load(offsets, column, /*upper=*/true), offset_units_[v]);
        hn::Store(hn::MulAdd(zeros, scale, offset), kFloats, header + kGroupColumns + column);
      }
    }
  }

 private:
  // E2M1's levels are doubled, and E4M3 is read as a float16 that is 256 times too small.
  HWY_INLINE Floats constant_unit() const {
    return hn::Set(kFloats,
                   (format_.form.kind == CodeKind::kFloat4 ? 0.5F : 1) * (kType == FactorType::kFloat8 ? 256 : 1));
  }

  static HWY_INLINE Floats load(const std::byte* factors, int column, bool upper) {
    if constexpr (kType == FactorType::kFloat8) {
      const auto halves = hn::ShiftLeft<7>(promote_bytes<uint8_t>(hn::Rebind<uint16_t, FloatTag>(), factors + column));
      return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), halves));
    } else if constexpr (kType == FactorType::kExponent) {
      return hn::BitCast(kFloats, hn::ShiftLeft<23>(promote_bytes<uint8_t>(kInts, factors + column)));
    } else if constexpr (kType == FactorType::kInt8) {
      return hn::ConvertTo(kFloats, promote_bytes<int8_t>(kInts, factors + column));
    } else if constexpr (kType == FactorType::kUint4) {
      const Ints both = promote_bytes<uint8_t>(kInts, factors + column);
      return hn::ConvertTo(kFloats, upper ? hn::ShiftRight<4>(both) : hn::And(both, hn::Set(kInts, 0xf)));
    } else {
      return load_factors(factors, dtype_of(kType), column);
    }
  }

  const CompactFormat& format_;
  Floats scale_units_[kGroupVectors];
  Floats offset_units_[kGroupVectors];
};

// Enough to share the cost of finding the first.
inline constexpr int kBatchRuns = 16;

struct RunPlace {
  const std::byte* lines;
  const float* headers[2];  // of the expanded groups that its halves are in
};

// Decodes the factors of up to kBatchRuns runs into `headers`, and finds their codes.
template <FactorType kType>
HWY_NOINLINE void open_runs_as(const CompactFormat& format, const std::byte* pair, int first_run, int runs,
                               float* HWY_RESTRICT headers, RunPlace* HWY_RESTRICT places) {
  const QuantizedForm& form = format.form;
  const CodeKind kind = form.kind;
  const int zero = format.groups.zero;
  const int group_size = form.group_size;
  const int block_size = form.block_size;
  const int factors_bytes = format.factors_bytes();
  const int codes_bytes = format.codes_bytes();
  const int header_floats = format.groups.header_bytes() / kWordBytes;
  const int first = first_run * kRunTerms;
  FactorReader<kType> reader(format);
  const float* header = nullptr;
  const auto read_group = [&](const std::byte* factors) HWY_ATTR {
    reader.read_group(factors, kind, zero, headers);
    header = std::exchange(headers, headers + header_floats);
  };
  // The first run may lie inside a block and a group.
  int block_end = block_size > 0 ? round_up(first, block_size) : -1;
  int group_end = round_up(first, group_size);
  if (block_end > first) reader.read_units(pair + format.offset_of(block_end - block_size));
  if (group_end > first) read_group(pair + format.factors_of(group_end - group_size));
  const std::byte* next = pair + format.offset_of(first);
#pragma nounroll
  for (int term = first; term < first + runs * kRunTerms; term += kRunTerms, next += codes_bytes, ++places) {
    if (term == block_end) {
      reader.read_units(std::exchange(next, next + format.units_bytes()));
      block_end += block_size;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (term + half * kBlockTerms == group_end) {
        read_group(std::exchange(next, next + factors_bytes));
        group_end += group_size;
      }
      places->headers[half] = header;
    }
    places->lines = next;
  }
}

// Some runs whose factors have been decoded.
class OpenRuns {
 public:
  HWY_INLINE OpenRuns(const CompactFormat& format, const std::byte* pair, int first_run, int runs) {
    using enum FactorType;
    static constexpr std::array kByType{&open_runs_as<kFloat32>, &open_runs_as<kFloat16>,  &open_runs_as<kBFloat16>,
                                        &open_runs_as<kFloat8>,  &open_runs_as<kExponent>, &open_runs_as<kInt8>,
                                        &open_runs_as<kUint4>};
    kByType[static_cast<size_t>(format.form.factor_type)](format, pair, first_run, runs, headers_, places_);
  }

  HWY_INLINE const std::byte* lines(int run) const { return places_[run].lines; }
  HWY_INLINE const std::byte* header(int run, int half) const {
    return reinterpret_cast<const std::byte*>(places_[run].headers[half]);
  }

 private:
  alignas(kLineBytes) float headers_[kBatchRuns * kMaxExpandedFactorBytes / sizeof(float)];
  RunPlace places_[kBatchRuns];
};

template <class Reader>
void expand_runs(const RunsToExpand& source) {
  const RunsToExpand job = source;  // a copy, which the stores cannot alias
  const Reader reader(*job.format);
  const GroupFormat groups = job.format->groups;
  std::byte* next = job.groups;
  const auto store = [](Ints words, std::byte* place)
                         HWY_ATTR { hn::Store(words, kInts, reinterpret_cast<int32_t*>(place)); };
  for (int done = 0; done < job.runs; done += kBatchRuns) {
    const int runs = std::min(kBatchRuns, job.runs - done);
    const OpenRuns batch(*job.format, job.pair, job.first_run + done, runs);
    for (int run = 0; run < runs; ++run) {
      const std::byte* lines = batch.lines(run);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (half == 0 || groups.terms == kBlockTerms) {
          const std::byte* header = batch.header(run, half);
          std::memcpy(next, header, kCodeLineBytes);
          if (groups.offsets) std::memcpy(next + kCodeLineBytes, header + kCodeLineBytes, kCodeLineBytes);
          next += groups.header_bytes();
        }
#pragma nounroll
        for (int byte = 0; byte < kCodeLineBytes; byte += sizeof(Ints)) {
          Ints quads[kRunQuads / 2];
#pragma unroll
          for (int i = 0; i < kRunQuads / 2; ++i) quads[i] = reader.read(lines + byte, half * kRunQuads / 2 + i);
#pragma unroll
          for (int i = 0; i < kRunQuads / 2; ++i) store(quads[i], next + i * kCodeLineBytes + byte);
        }
        next += kRunQuads / 2 * kCodeLineBytes;
      }
    }
  }
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
