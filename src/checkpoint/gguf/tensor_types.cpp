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

// Each of 32 bytes gives the bits above the low four of one code.
void add_high_bits(const uint8_t* __restrict bytes, unsigned shift, unsigned mask, uint8_t* __restrict codes) {
  for (int i = 0; i < 32; ++i) codes[i] |= ((bytes[i] >> shift) & mask) << 4U;
}

void centre_codes(int bits, int count, uint8_t* codes) {
  for (int i = 0; i < count; ++i) codes[i] -= 1U << (bits - 1U);
}

// Q4_0, Q4_1, Q5_0 and Q5_1: a scale, perhaps an offset, perhaps 32 fifth bits, and 32 nibbles.
template <int kBits, bool kHasOffset>
void unpack_small_block(const uint8_t* block, uint8_t* codes, float* scales, float* offsets) {
  *scales = half_at(block);
  const uint8_t* packed = block + (kHasOffset ? 4 : 2);
  split_nibbles(packed + (kBits == 5 ? 4 : 0), 16, codes);
  if constexpr (kBits == 5) {
    uint32_t fifth_bits = 0;
    std::memcpy(&fifth_bits, packed, sizeof(fifth_bits));
    for (unsigned i = 0; i < 32; ++i) codes[i] |= ((fifth_bits >> i) & 1U) << 4U;
  }
  if constexpr (kHasOffset) {
    *offsets = half_at(block + 2);
  } else {
    centre_codes(kBits, 32, codes);
  }
}

void unpack_q8_0(const uint8_t* block, uint8_t* codes, float* scales, float* /*offsets*/) {
  *scales = half_at(block);
  std::memcpy(codes, block + 2, 32);
}

// One of eight 6-bit numbers. The first four are in `own`, whose spare top bits complete the nibbles of the others.
float six_bit_factor(const uint8_t* own, const uint8_t* nibbles, unsigned nibble_shift, int group) {
  if (group < 4) return static_cast<float>(own[group] & 0x3fU);
  return static_cast<float>(((nibbles[group - 4] >> nibble_shift) & 0xfU) | ((own[group - 4] >> 6U) << 4U));
}

// Q4_K and Q5_K: a unit for scales and one for offsets, their factors in 12 bytes, perhaps 256 fifth bits, and 256
// nibbles.
template <int kBits>
void unpack_offset_superblock(const uint8_t* block, uint8_t* codes, float* scales, float* offsets) {
  const float scale_unit = half_at(block);
  const float offset_unit = -half_at(block + 2);
  const uint8_t* factors = block + 4;
  const uint8_t* fifth_bits = block + 16;
  const uint8_t* nibbles = fifth_bits + (kBits == 5 ? 32 : 0);
  for (int pair = 0; pair < 4; ++pair) split_nibbles(nibbles + 32 * pair, 32, codes + 64 * pair);
  for (int group = 0; group < 8; ++group) {
    scales[group] = scale_unit * six_bit_factor(factors, factors + 8, 0, group);
    offsets[group] = offset_unit * six_bit_factor(factors + 4, factors + 8, 4, group);
    if constexpr (kBits == 5) add_high_bits(fifth_bits, group, 1, codes + 32 * group);
  }
}

// 256 nibbles, 256 pairs of high bits, 16 signed factors, and their unit.
void unpack_q6_k(const uint8_t* block, uint8_t* codes, float* scales, float* /*offsets*/) {
  const uint8_t* high_bits = block + 128;
  const uint8_t* factors = block + 192;
  const float unit = half_at(block + 208);
  for (int half = 0; half < 2; ++half) split_nibbles(block + 64 * half, 64, codes + 128 * half);
  for (int run = 0; run < 8; ++run) add_high_bits(high_bits + 32 * (run / 4), 2 * (run % 4), 3, codes + 32 * run);
  centre_codes(6, 256, codes);
  for (int group = 0; group < 16; ++group) {
    scales[group] = unit * static_cast<float>(static_cast<int8_t>(factors[group]));
  }
}

constexpr auto kTensorTypes = std::to_array<TensorType>({
    {0, "F32", 1, 4, DType::kFloat32},
    {1, "F16", 1, 2, DType::kFloat16},
    {30, "BF16", 1, 2, DType::kBFloat16},
    {8, "Q8_0", 32, 34, {}, CodeKind::kSigned, 8, 32, unpack_q8_0},
    {2, "Q4_0", 32, 18, {}, CodeKind::kSigned, 4, 32, unpack_small_block<4, false>},
    {3, "Q4_1", 32, 20, {}, CodeKind::kOffset, 4, 32, unpack_small_block<4, true>},
    {6, "Q5_0", 32, 22, {}, CodeKind::kSigned, 5, 32, unpack_small_block<5, false>},
    {7, "Q5_1", 32, 24, {}, CodeKind::kOffset, 5, 32, unpack_small_block<5, true>},
    {12, "Q4_K", 256, 144, {}, CodeKind::kOffset, 4, 32, unpack_offset_superblock<4>},
    {13, "Q5_K", 256, 176, {}, CodeKind::kOffset, 5, 32, unpack_offset_superblock<5>},
    {14, "Q6_K", 256, 210, {}, CodeKind::kSigned, 6, 16, unpack_q6_k},
});

constexpr auto kOtherTypeNames = std::to_array<std::pair<uint32_t, std::string_view>>({
    {9, "Q8_1"},     {10, "Q2_K"},  {11, "Q3_K"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"},
    {18, "IQ3_XXS"}, {19, "IQ1_S"}, {20, "IQ4_NL"}, {21, "IQ3_S"}, {22, "IQ2_S"},   {23, "IQ4_XS"},
    {24, "I8"},      {25, "I16"},   {26, "I32"},    {27, "I64"},   {28, "F64"},     {29, "IQ1_M"},
    {34, "TQ1_0"},   {35, "TQ2_0"}, {39, "MXFP4"},  {40, "NVFP4"}, {41, "Q1_0"},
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
