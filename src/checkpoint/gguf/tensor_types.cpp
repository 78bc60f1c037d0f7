#include "checkpoint/gguf/tensor_types.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace estafet::gguf {
namespace {

float half_at(const uint8_t* bytes) { return float16_to_float(static_cast<uint16_t>(bytes[0] | bytes[1] << 8U)); }

// The low halves of `count` bytes are the first `count` codes, and the high halves the next.
void split_nibbles(const uint8_t* __restrict bytes, int count, uint8_t* __restrict codes) {
  for (int i = 0; i < count; ++i) {
    codes[i] = bytes[i] & 0xfU;
    codes[count + i] = bytes[i] >> 4U;
  }
}

// Each of 32 bytes gives the bits of one code that lie above its `low_bits`.
void add_high_bits(const uint8_t* __restrict bytes, unsigned shift, unsigned mask, unsigned low_bits,
                   uint8_t* __restrict codes) {
  for (int i = 0; i < 32; ++i) codes[i] |= ((bytes[i] >> shift) & mask) << low_bits;
}

// Each half of 256 codes has its pairs of bits in 32 bytes, one pair of each byte after another.
void split_bit_pairs(const uint8_t* __restrict bytes, uint8_t* __restrict codes) {
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 32; ++i) codes[32 * run + i] = (bytes[32 * (run / 4) + i] >> (2 * (run % 4))) & 3U;
  }
}

void centre_codes(int bits, int count, uint8_t* codes) {
  for (int i = 0; i < count; ++i) codes[i] -= 1U << (bits - 1U);
}

// Q4_0, Q4_1, Q5_0 and Q5_1: a scale, perhaps an offset, perhaps 32 fifth bits, and 32 nibbles.
template <int kBits, bool kHasOffset>
void unpack_small_block(const uint8_t* block, const QuantizedRows& rows) {
  *rows.scales = half_at(block);
  const uint8_t* packed = block + (kHasOffset ? 4 : 2);
  split_nibbles(packed + (kBits == 5 ? 4 : 0), 16, rows.codes);
  if constexpr (kBits == 5) {
    uint32_t fifth_bits = 0;
    std::memcpy(&fifth_bits, packed, sizeof(fifth_bits));
    for (unsigned i = 0; i < 32; ++i) rows.codes[i] |= ((fifth_bits >> i) & 1U) << 4U;
  }
  if constexpr (kHasOffset) {
    *rows.offsets = half_at(block + 2);
  } else {
    centre_codes(kBits, 32, rows.codes);
  }
}

void unpack_q8_0(const uint8_t* block, const QuantizedRows& rows) {
  *rows.scales = half_at(block);
  std::memcpy(rows.codes, block + 2, 32);
}

void unpack_iq4_nl(const uint8_t* block, const QuantizedRows& rows) {
  *rows.scales = half_at(block);
  split_nibbles(block + 2, 16, rows.codes);
}

void unpack_mxfp4(const uint8_t* block, const QuantizedRows& rows) {
  *rows.scales = decode_factor(block[0], FactorType::kExponent);
  split_nibbles(block + 1, 16, rows.codes);
}

// 16 bytes with a scale and an offset each, 256 pairs of bits, and the two units.
void unpack_q2_k(const uint8_t* block, const QuantizedRows& rows) {
  for (int group = 0; group < 16; ++group) {
    rows.scales[group] = static_cast<float>(block[group] & 0xfU);
    rows.offsets[group] = static_cast<float>(block[group] >> 4U);
  }
  split_bit_pairs(block + 16, rows.codes);
  *rows.scale_units = half_at(block + 80);
  *rows.offset_units = -half_at(block + 82);
}

// From the low four bits of `nibble` and the low two of `high`.
float centred_six_bits(unsigned nibble, unsigned high) {
  return static_cast<float>((nibble & 0xfU) | ((high & 3U) << 4U)) - 32;
}

// 256 third bits, 256 pairs of bits, the nibbles of 16 scales, their high bits, and the unit.
void unpack_q3_k(const uint8_t* block, const QuantizedRows& rows) {
  split_bit_pairs(block + 32, rows.codes);
  for (int run = 0; run < 8; ++run) add_high_bits(block, run, 1, 2, rows.codes + 32 * run);
  centre_codes(3, 256, rows.codes);
  for (unsigned group = 0; group < 16; ++group) {
    rows.scales[group] =
        centred_six_bits(block[96 + group % 8] >> (4 * (group / 8)), block[104 + group % 4] >> (2 * (group / 4)));
  }
  *rows.scale_units = half_at(block + 108);
}

// One of eight 6-bit numbers. The first four are in `own`, whose spare top bits complete the nibbles of the others.
float six_bit_factor(const uint8_t* own, const uint8_t* nibbles, unsigned nibble_shift, int group) {
  if (group < 4) return static_cast<float>(own[group] & 0x3fU);
  return static_cast<float>(((nibbles[group - 4] >> nibble_shift) & 0xfU) | ((own[group - 4] >> 6U) << 4U));
}

// Q4_K and Q5_K: a unit for scales and one for offsets, their factors in 12 bytes, perhaps 256 fifth bits, and 256
// nibbles.
template <int kBits>
void unpack_offset_superblock(const uint8_t* block, const QuantizedRows& rows) {
  *rows.scale_units = half_at(block);
  *rows.offset_units = -half_at(block + 2);
  const uint8_t* factors = block + 4;
  const uint8_t* fifth_bits = block + 16;
  const uint8_t* nibbles = fifth_bits + (kBits == 5 ? 32 : 0);
  for (int pair = 0; pair < 4; ++pair) split_nibbles(nibbles + 32 * pair, 32, rows.codes + 64 * pair);
  for (int group = 0; group < 8; ++group) {
    rows.scales[group] = six_bit_factor(factors, factors + 8, 0, group);
    rows.offsets[group] = six_bit_factor(factors + 4, factors + 8, 4, group);
    if constexpr (kBits == 5) add_high_bits(fifth_bits, group, 1, 4, rows.codes + 32 * group);
  }
}

// 256 nibbles, 256 pairs of high bits, 16 signed scales, and their unit.
void unpack_q6_k(const uint8_t* block, const QuantizedRows& rows) {
  for (int half = 0; half < 2; ++half) split_nibbles(block + 64 * half, 64, rows.codes + 128 * half);
  for (int run = 0; run < 8; ++run) {
    add_high_bits(block + 128 + 32 * (run / 4), 2 * (run % 4), 3, 4, rows.codes + 32 * run);
  }
  centre_codes(6, 256, rows.codes);
  for (int group = 0; group < 16; ++group) rows.scales[group] = static_cast<int8_t>(block[192 + group]);
  *rows.scale_units = half_at(block + 208);
}

// The unit, the high bits of 8 scales, their nibbles, and 32 nibbles for each group.
void unpack_iq4_xs(const uint8_t* block, const QuantizedRows& rows) {
  *rows.scale_units = half_at(block);
  for (unsigned group = 0; group < 8; ++group) {
    rows.scales[group] =
        centred_six_bits(block[4 + group / 2] >> (4 * (group % 2)), block[2 + group / 4] >> (2 * (group % 4)));
    split_nibbles(block + 8 + 16 * group, 16, rows.codes + 32 * group);
  }
}

constexpr std::array<int8_t, 16> kIq4Levels{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

constexpr QuantizedForm small_blocks(CodeKind kind, int bits, FactorType factors = FactorType::kFloat16) {
  QuantizedForm form{kind, bits, 32, factors};
  if (kind == CodeKind::kTable) form.levels = kIq4Levels;
  return form;
}

constexpr QuantizedForm superblocks(CodeKind kind, int bits, int group_size, FactorType factors = FactorType::kInt8) {
  QuantizedForm form = small_blocks(kind, bits, factors);
  form.group_size = group_size;
  form.block_size = 256;
  form.unit_type = FactorType::kFloat16;
  return form;
}

constexpr auto kTensorTypes = std::to_array<TensorType>({
    {0, "F32", 1, 4, DType::kFloat32},
    {1, "F16", 1, 2, DType::kFloat16},
    {30, "BF16", 1, 2, DType::kBFloat16},
    {26, "I32", 1, 4, DType::kInt32},
    {8, "Q8_0", 32, 34, {}, small_blocks(CodeKind::kSigned, 8), unpack_q8_0},
    {2, "Q4_0", 32, 18, {}, small_blocks(CodeKind::kSigned, 4), unpack_small_block<4, false>},
    {3, "Q4_1", 32, 20, {}, small_blocks(CodeKind::kOffset, 4), unpack_small_block<4, true>},
    {6, "Q5_0", 32, 22, {}, small_blocks(CodeKind::kSigned, 5), unpack_small_block<5, false>},
    {7, "Q5_1", 32, 24, {}, small_blocks(CodeKind::kOffset, 5), unpack_small_block<5, true>},
    {10, "Q2_K", 256, 84, {}, superblocks(CodeKind::kOffset, 2, 16, FactorType::kUint4), unpack_q2_k},
    {11, "Q3_K", 256, 110, {}, superblocks(CodeKind::kSigned, 3, 16), unpack_q3_k},
    {12, "Q4_K", 256, 144, {}, superblocks(CodeKind::kOffset, 4, 32), unpack_offset_superblock<4>},
    {13, "Q5_K", 256, 176, {}, superblocks(CodeKind::kOffset, 5, 32), unpack_offset_superblock<5>},
    {14, "Q6_K", 256, 210, {}, superblocks(CodeKind::kSigned, 6, 16), unpack_q6_k},
    {20, "IQ4_NL", 32, 18, {}, small_blocks(CodeKind::kTable, 4), unpack_iq4_nl},
    {23, "IQ4_XS", 256, 136, {}, superblocks(CodeKind::kTable, 4, 32), unpack_iq4_xs},
    {39, "MXFP4", 32, 17, {}, small_blocks(CodeKind::kFloat4, 4, FactorType::kExponent), unpack_mxfp4},
});

constexpr auto kOtherTypeNames = std::to_array<std::pair<uint32_t, std::string_view>>({
    {9, "Q8_1"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"}, {21, "IQ3_S"},
    {22, "IQ2_S"}, {24, "I8"},    {25, "I16"},     {27, "I64"},    {28, "F64"},     {29, "IQ1_M"}, {34, "TQ1_0"},
    {35, "TQ2_0"}, {40, "NVFP4"}, {41, "Q1_0"},    {42, "Q2_0"},   {43, "F8_E4M3"},
});

}  // namespace

const TensorType* find_tensor_type(uint32_t id) {
  const auto found = std::ranges::find(kTensorTypes, id, &TensorType::id);
  return found == kTensorTypes.end() ? nullptr : &*found;
}

std::string describe_unsupported_type(uint32_t id) {
  std::string text = fmt::format("of type {}", id);
  for (const auto& [known, name] : kOtherTypeNames) {
    if (known == id) text = name;
  }
  text += ", but the supported types are ";
  for (const TensorType& type : kTensorTypes) text.append(type.name).append(&type == &kTensorTypes.back() ? "" : ", ");
  return text;
}

}  // namespace estafet::gguf
