#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

// A matrix that is stored quantised, in one description that loses nothing of any file format.
//
// Each weight has a code. A group is neighbours in a row that share a scale, and perhaps an offset. With a second
// level, a block is neighbouring groups that share a unit for their scales and another for their offsets. Then
// "scale" and "offset" below are first multiplied by their units, in float32.
//
//   Format            kind        bits  group    factor_type   block    unit_type
//   AWQ, GPTQ, W4A16  kZeroPoint  4, 8  32-row   a float       (kSigned if the format stores no zero points)
//   W8A8              kSigned     8     row      a float
//   FP8, MXFP8        kFloat8     8     32-row   a float, kExponent
//   NVFP4             kFloat4     4     16       kFloat8       row      kFloat32
//   MXFP4             kFloat4     4     32       kExponent
//   Q4_0, Q5_0, Q8_0  kSigned     4-8   32       kFloat16
//   Q4_1, Q5_1        kOffset     4, 5  32       kFloat16
//   Q2_K              kOffset     2     16       kUint4        256      kFloat16 (the offsets' unit is -dmin)
//   Q3_K, Q6_K        kSigned     3, 6  16       kInt8         256      kFloat16
//   Q4_K, Q5_K        kOffset     4, 5  32       kInt8         256      kFloat16 (the same)
//   IQ4_NL            kTable      4     32       kFloat16
//   IQ4_XS            kTable      4     32       kInt8         256      kFloat16

namespace estafet {

enum class CodeKind : uint8_t {
  kSigned,     // scale * code, with a code from -2^(bits-1) to 2^(bits-1) - 1, in its byte as an int8_t
  kOffset,     // scale * code + offset, with a code from 0 to 2^bits - 1
  kZeroPoint,  // scale * (code - offset), where the offset is a code too, from 0 to 2^bits - 1, and has no unit
  kTable,      // scale * levels[code], with 4 bits
  kFloat4,     // scale * the E2M1 value of the code, which is kDoubledFloat4[code] / 2
  kFloat8,     // scale * float8_to_float(code)
};

// Twice the value of each E2M1 code, which makes them all small integers.
inline constexpr std::array<int8_t, 16> kDoubledFloat4{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// Scales, offsets and units are factors. They are handed over as float32, with the promise that a narrower type holds
// them exactly, so a back end can keep them as small as the file does.
enum class FactorType : uint8_t {
  kFloat32,
  kFloat16,
  kBFloat16,
  kFloat8,    // E4M3, finite and not negative
  kExponent,  // E8M0: 2^(byte - 127)
  kInt8,
  kUint4,  // only with kOffset, so a group's scale and offset fit one byte
};

constexpr int bits_of(FactorType type) {
  if (type == FactorType::kFloat32) return 32;
  if (type == FactorType::kFloat16 || type == FactorType::kBFloat16) return 16;
  return type == FactorType::kUint4 ? 4 : 8;
}

// Between a factor and its bits_of(type) bits. `value` must be one that the type holds.
uint32_t encode_factor(float value, FactorType type);
float decode_factor(uint32_t bits, FactorType type);

// Every quantised matrix has a multiple of this many columns.
inline constexpr int kQuantizedColumnMultiple = 32;

struct QuantizedForm {
  CodeKind kind = CodeKind::kSigned;
  int bits = 8;                                   // 2, 3, 4, 5, 6 or 8
  int group_size = 32;                            // 16, or a multiple of 32 that divides the columns
  FactorType factor_type = FactorType::kFloat32;  // of scales, and of kOffset's offsets
  int block_size = 0;                             // 0 for one level; a multiple of 32 and of the group, which divides
                                                  // the columns
  FactorType unit_type = FactorType::kFloat32;    // one of the first three
  std::array<int8_t, 16> levels{};                // for kTable

  constexpr bool has_offsets() const { return kind == CodeKind::kOffset || kind == CodeKind::kZeroPoint; }
  constexpr bool has_offset_units() const { return kind == CodeKind::kOffset && block_size > 0; }
  // With its factors, if nothing is wasted.
  double bits_per_weight() const;

  bool operator==(const QuantizedForm&) const = default;
};

// Where some rows are written, one after another without padding. What the form lacks is null. Factors may be negative.
struct QuantizedRows {
  uint8_t* codes = nullptr;       // a byte for each weight
  float* scales = nullptr;        // for each group
  float* offsets = nullptr;       // for each group, if has_offsets()
  float* scale_units = nullptr;   // for each block
  float* offset_units = nullptr;  // for each block, if has_offset_units()

  // The same memory from a later weight on, which must start a group and a block.
  QuantizedRows after(int64_t weights, const QuantizedForm& form) const;
};

struct QuantizedSource : QuantizedForm {
  // Writes `count` rows from `first` on. Safe to call from several threads. Throws Error.
  std::function<void(int64_t first, int64_t count, const QuantizedRows& rows)> read_rows;
  // GPTQ's activation order scatters a group over the row, so the codes come sorted by group: place i of a row holds
  // column (*order)[i], and a back end gathers its inputs alike. Null for the plain order. Matrices that are fused,
  // even a gate and its up part, may differ in their order as in their form.
  std::shared_ptr<const std::vector<int32_t>> order;

  const QuantizedForm& form() const { return *this; }
  bool same_order(const QuantizedSource& other) const {
    return order && other.order ? *order == *other.order : order == other.order;
  }
};

// One thread's memory for reading codes.
class QuantizedBuffer {
 public:
  // Valid until the next call.
  QuantizedRows read(const QuantizedSource& source, int64_t columns, int64_t first, int64_t count);

 private:
  std::vector<uint8_t> codes_;
  std::vector<float> factors_;
};

// The values of the first values.size() weights, in the order of their codes.
void decode_weights(const QuantizedForm& form, const QuantizedRows& rows, std::span<float> values);

}  // namespace estafet
