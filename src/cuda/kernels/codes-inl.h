#pragma once

#include "cuda/kernels/common-inl.h"
#include "cuda/kernels/product_arguments.h"

// Work on one piece of a quantised matrix, which one thread holds.
namespace estafet::cuda {

using PieceValues = float[kMmaDepth];

template <int kCount>
struct alignas((kCount & -kCount) * sizeof(uint32_t)) Words {
  uint32_t words[kCount];
};

struct Factors {
  float scale = 0;
  float offset = 0;
  float zero = 0;
};

// Factor `index` of each record(i).
template <int kCount, typename Record>
ESTAFET_DEVICE void read_factor(const Coding& coding, const Record& record, int index, float (&values)[kCount]) {
  const auto read_as = [&]<typename Stored>(Stored /*type*/, const auto& decode) {
    ESTAFET_UNROLL
    for (int i = 0; i < kCount; ++i) values[i] = decode(reinterpret_cast<const Stored*>(record(i))[index]);
  };
  if (coding.storage == FactorStorage::kFloat32) {
    read_as(float{}, [](float value) { return value; });
  } else if (coding.storage == FactorStorage::kListed) {
    read_as(uint8_t{}, [&](uint8_t byte) { return coding.factor_list[byte]; });
  } else {
    const bool is_bfloat16 = coding.storage == FactorStorage::kBFloat16;
    read_as(uint16_t{}, [&](uint16_t bits) { return is_bfloat16 ? from_bfloat16(bits) : float16_value(bits); });
  }
}

// Of several pieces at once, so that they share the branches and their loads overlap.
template <int kCount, typename Record, typename Units>
ESTAFET_DEVICE void read_factors(const Coding& coding, const Record& record, const Units& units,
                                 Factors (&factors)[kCount]) {
  const bool adds = coding.offsets == OffsetUse::kAdded;
  float scales[kCount];
  float seconds[kCount] = {};
  read_factor(coding, record, 0, scales);
  if (coding.offsets != OffsetUse::kNone) read_factor(coding, record, 1, seconds);
  if (coding.units.record_bytes > 0) {
    ESTAFET_UNROLL
    for (int i = 0; i < kCount; ++i) {
      scales[i] *= reinterpret_cast<const float*>(units(i))[0];
      if (adds) seconds[i] *= reinterpret_cast<const float*>(units(i))[1];
    }
  }
  ESTAFET_UNROLL
  for (int i = 0; i < kCount; ++i) factors[i] = {scales[i], adds ? seconds[i] : 0, adds ? 0 : coding.zero + seconds[i]};
}

// As float32, 2^23 with a byte in its lowest bits is 2^23 + byte. That avoids a conversion, which is a slow
// instruction.
ESTAFET_DEVICE float byte_level(uint32_t bytes, uint32_t index, float zero) {
  constexpr float kWholeStep = 0x1p23F;
  return std::bit_cast<float>(permute_bytes(bytes, std::bit_cast<uint32_t>(kWholeStep), 0x7440U + index)) -
         (kWholeStep + zero);
}

// The listed bytes for the four lowest nibbles. A permutation picks among eight bytes, so both halves of the list are
// looked up, and each nibble's top bit then picks between them.
ESTAFET_DEVICE uint32_t listed_bytes(const Coding& coding, uint32_t nibbles) {
  const uint32_t within_half = nibbles & 0x7777U;
  return permute_bytes(permute_bytes(coding.levels[0], coding.levels[1], within_half),
                       permute_bytes(coding.levels[2], coding.levels[3], within_half),
                       0x3210U | (nibbles >> 1U & 0x4444U));
}

template <CodeType kCodes>
inline constexpr int kPieceWords = Coding{.codes = kCodes}.piece_bytes() / sizeof(uint32_t);

template <CodeType kCodes>
using PieceCodes = Words<kPieceWords<kCodes>>;

template <CodeType kCodes>
ESTAFET_DEVICE void widen_piece(const Coding& coding, PieceCodes<kCodes> codes, Factors factors, PieceValues& values) {
  ESTAFET_UNROLL
  for (int four = 0; four < kMmaDepth / 4; ++four) {
    const uint32_t word = codes.words[kPieceWords<kCodes> == 4 ? four : four / 2];
    float levels[4];
    if constexpr (kCodes == CodeType::kFloat8) float8_values(word, levels);
    ESTAFET_UNROLL
    for (int i = 0; i < 4; ++i) {
      if constexpr (kCodes == CodeType::kBytes) {
        levels[i] = byte_level(word, i, factors.zero);
      } else if constexpr (kCodes == CodeType::kNibbles || kCodes == CodeType::kSixBits) {
        uint32_t bytes = word >> (i % 2 * 4) & 0x0f0f0f0fU;
        if constexpr (kCodes == CodeType::kSixBits) {
          bytes |= (codes.words[2] >> upper_bits_place(four / 2 * 8 + i % 2) & 0x03030303U) << 4U;
        }
        levels[i] = byte_level(bytes, four % 2 * 2 + i / 2, factors.zero);
      } else if constexpr (kCodes == CodeType::kListedNibbles) {
        levels[i] = byte_level(listed_bytes(coding, word >> (four % 2 * 16)), i, factors.zero);
      }
      values[4 * four + i] = fmaf(levels[i], factors.scale, factors.offset);
    }
  }
}

// Calls visit.operator()<kCodes>() with the matrix's type, so that the choice is made outside its loops.
template <typename Visit>
ESTAFET_DEVICE void with_code_type(const Coding& coding, const Visit& visit) {
  if (coding.codes == CodeType::kFloat8) {
    visit.template operator()<CodeType::kFloat8>();
  } else if (coding.codes == CodeType::kBytes) {
    visit.template operator()<CodeType::kBytes>();
  } else if (coding.codes == CodeType::kNibbles) {
    visit.template operator()<CodeType::kNibbles>();
  } else if (coding.codes == CodeType::kSixBits) {
    visit.template operator()<CodeType::kSixBits>();
  } else {
    visit.template operator()<CodeType::kListedNibbles>();
  }
}

// The same straight from the device's memory, for the piece that starts at `term`.
ESTAFET_DEVICE void widen_stored_piece(const Matrix& codes, const Coding& coding, int row, int term,
                                       PieceValues& values) {
  const int64_t strip = row / kMmaRows;
  const auto record = [&](const FactorPlane& plane) {
    return &plane.records[strip * plane.strip_bytes(codes.stride) + plane.place_of(row % kMmaRows, term)];
  };
  Factors factors[1];
  read_factors(
      coding, [&](int /*i*/) { return record(coding.factors); }, [&](int /*i*/) { return record(coding.units); },
      factors);
  const std::byte* piece = &codes.data[(strip * codes.stride + term + row % kMmaRows) * coding.piece_bytes()];
  with_code_type(coding, [&]<CodeType kCodes>() {
    widen_piece<kCodes>(coding, *reinterpret_cast<const PieceCodes<kCodes>*>(piece), factors[0], values);
  });
}

// A piece as bfloat16 is two of these.
using HalfPiece = Words<kMmaDepth / 4>;

ESTAFET_DEVICE HalfPiece rounded_half(const PieceValues& values, int half) {
  HalfPiece pairs;
  ESTAFET_UNROLL
  for (int pair = 0; pair < kMmaDepth / 4; ++pair) {
    pairs.words[pair] = pack_bfloat16(values[8 * half + 2 * pair], values[8 * half + 2 * pair + 1]);
  }
  return pairs;
}

ESTAFET_DEVICE void store_piece(const Matrix& matrix, int64_t row, int term, const PieceValues& values) {
  const Global<HalfPiece> halves = (matrix.data + 2 * (row * matrix.stride + term)).as<HalfPiece>();
  halves[0] = rounded_half(values, 0);
  halves[1] = rounded_half(values, 1);
}

// Mixing is these two in this order, and unmixing is the reverse.
ESTAFET_DEVICE void apply_mix_signs(const Coding& coding, int term, PieceValues& values) {
  const auto signs = static_cast<uint32_t>(coding.mix_signs >> (term & (coding.mixed_terms - 1)));
  ESTAFET_UNROLL
  for (int i = 0; i < kMmaDepth; ++i) values[i] = (signs >> i & 1U) != 0 ? -values[i] : values[i];
}

// A Hadamard transform of each group, whose pieces are in neighbouring lanes. The whole warp calls it.
ESTAFET_DEVICE void transform_groups(const Coding& coding, PieceValues& values) {
  ESTAFET_UNROLL
  for (int distance = 1; distance < kMmaDepth; distance *= 2) {
    ESTAFET_UNROLL
    for (int i = 0; i < kMmaDepth; ++i) {
      if ((i & distance) != 0) continue;
      const float sum = values[i] + values[i | distance];
      values[i | distance] = values[i] - values[i | distance];
      values[i] = sum;
    }
  }
  for (int distance = 1; distance < coding.mixed_terms / kMmaDepth; distance *= 2) {
    const bool second = (lane_index() & distance) != 0;
    ESTAFET_UNROLL
    for (float& value : values) value = exchange_lanes(value, distance) + (second ? -value : value);
  }
}

}  // namespace estafet::cuda
