#pragma once

#include "cuda/kernels/arguments.h"

// What the host passes to the products, and to the other kernels that read weights.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

namespace estafet::cuda {

// As KernelId::kNormedProduct and KernelId::kProduct, for quantised weights.
inline constexpr KernelId kNormedCodedProduct = kernel_id("normed coded product");
inline constexpr KernelId kCodedProduct = kernel_id("coded product");
inline constexpr KernelId kArrangeInput = kernel_id("arrange input");
inline constexpr KernelId kCodedEmbed = kernel_id("coded embed");
inline constexpr KernelId kWidenMatrix = kernel_id("widen matrix");

// A gated matrix has kGateRun rows of the gate, then as many of the up part, so that one lane holds both sums.
inline constexpr int kGateRun = kMmaRows / 2;

enum class CodeType : int32_t {
  kNone,  // the matrix is bfloat16
  kBytes,
  kNibbles,
  kSixBits,        // nibbles, and then a word of the upper two bits, as upper_bits_place() says
  kListedNibbles,  // each names one of Coding::levels
  kFloat8,
};

// A code's upper bits are in the same byte of their word as its nibble is, so one shift serves four codes.
constexpr int upper_bits_place(int term) { return term % 8 / 2 * 8 + term / 8 * 4 + term % 2 * 2; }

enum class FactorStorage : int32_t {
  kListed,  // a byte, which names one of Coding::factor_list
  kBFloat16,
  kFloat16,
  kFloat32,
};

enum class OffsetUse : int32_t { kNone, kAdded, kZeroPoint };

// A record for each group of each row. A strip has each row's record for the first group, then for the second.
struct FactorPlane {
  Global<const std::byte> records;
  int32_t group_shift = 0;   // a group has 2^group_shift terms, and at least a piece
  int32_t record_bytes = 0;  // 0 if there is no such plane

  constexpr int groups(int terms) const { return ((terms - 1) >> group_shift) + 1; }
  constexpr int strip_bytes(int terms) const { return groups(terms) * kMmaRows * record_bytes; }
  // Within a strip.
  constexpr int place_of(int row, int term) const { return ((term >> group_shift) * kMmaRows + row) * record_bytes; }
  constexpr bool operator==(const FactorPlane&) const = default;
};

// How the codes of a quantised matrix become its weights: scale * (code - zero) + offset, rounded to bfloat16.
//
// Codes and factors are kept in strips of kMmaRows rows, so a block reads each in one sweep. A piece is kMmaDepth codes
// of one row, the first in the lowest bits. A strip of codes has each row's first piece, then each row's second.
struct Coding {
  FactorPlane factors;  // a scale, and then any offset or zero point
  FactorPlane units;    // float32, which multiply the scale and an added offset. Only for listed factors
  Global<const float> factor_list;
  Global<const int32_t> order;  // the input's column for each term, or null if that is the term's own number
  uint64_t mix_signs = 0;       // a set bit negates its term of a mixed group
  uint32_t levels[4] = {};      // sixteen bytes
  CodeType codes = CodeType::kNone;
  FactorStorage storage = FactorStorage::kFloat32;
  OffsetUse offsets = OffsetUse::kNone;
  float zero = 0;
  int32_t mixed_terms = 0;  // unless 0, groups of so many are mixed as on the CPU, and so must the input's be
  int32_t unused = 0;

  constexpr int piece_bytes() const {
    if (codes == CodeType::kBytes || codes == CodeType::kFloat8) return kMmaDepth;
    return codes == CodeType::kSixBits ? kMmaDepth * 3 / 4 : kMmaDepth / 2;
  }
  constexpr bool rearranges() const { return order || mixed_terms > 0; }
  constexpr bool operator==(const Coding&) const = default;
};

struct Projection {
  Matrix weights;              // bfloat16 and aligned for copies; or codes, whose stride counts a row's terms
  Global<const float> biases;  // null, or one for each row of the weights
  Coding coding;

  constexpr bool is_coded() const { return coding.codes != CodeType::kNone; }
  // Mixing spreads a row's last terms over its padding.
  constexpr int terms(int inputs) const { return coding.mixed_terms > 0 ? weights.stride : inputs; }
};

// Grouped rows of one expert, at most a tile's. A spare one has none.
struct ExpertTile {
  int32_t expert = 0;
  int32_t first_row = 0;
  int32_t rows = 0;
};

// Many products of one shape in one launch. It is cut into slots, each a tile's tokens for one of the projections.
struct Bank {
  Global<const Projection> projections;  // null if there is no bank
  // The slots are these,
  Global<const ExpertTile> tiles;
  // or one grouped row each, of these experts. With neither, each projection is a head's, and takes all tokens.
  Global<const int32_t> row_experts;
  Global<const int32_t> input_rows;  // for each grouped row, or null if the input is grouped
  // The elements from one head to the next.
  int32_t head_inputs = 0;
  int32_t head_outputs = 0;
};

enum class Epilogue : int32_t { kNone, kGate, kSmooth, kSquaredRelu };

struct ProductArguments {
  Projection projection;  // unless there is a bank
  Bank bank;
  Matrix input;  // bfloat16, aligned for copies and arranged for the weights, unless the kernel keeps it resident
  RowNorm norm;  // only for a resident input
  Matrix output;
  GateForm gate;
  int32_t tokens = 0;
  int32_t weight_rows = 0;
  int32_t depth = 0;
  int32_t outputs = 0;
  Epilogue epilogue = Epilogue::kNone;
  int32_t accumulate = 0;
};

struct GateArguments {
  Global<const uint16_t> sums;
  Matrix output;
  GateForm gate;
  int32_t sums_stride = 0;
  int32_t outputs = 0;
};

// Normalises, reorders and mixes a product's input, and rounds it to bfloat16. A block for each row of the output,
// which has `heads` for each of the product's.
struct ArrangeArguments {
  Projection projection;
  Bank bank;  // without tiles
  Matrix input;
  RowNorm norm;
  Matrix output;
  int32_t depth = 0;
  int32_t heads = 1;
};

struct CodedEmbedArguments {
  EmbedArguments embed;
  Coding coding;
};

// Writes a quantised matrix as the bfloat16 one that a product sees. A block for each strip.
struct WidenArguments {
  Projection projection;
  Matrix output;
};

}  // namespace estafet::cuda

#pragma GCC diagnostic pop
