#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backend/cpu/kernels/group_format.h"
#include "backend/linear.h"
#include "base/dtype.h"
#include "cuda/kernels/product_arguments.h"

// Quantised weights on the host: rounding a source to codes, and packing codes into the strips that Coding describes.
namespace estafet::cuda {

// Without its addresses. There is none for a form that the kernels do not widen.
std::optional<Coding> coding_of(const QuantizedForm& form, int64_t columns);

// For Coding::factor_list.
std::array<float, 256> factor_list_of(const QuantizedForm& form);

// Whole strips of a matrix. Rows that are not written are zeros.
class StripPacker {
 public:
  StripPacker(const Coding& coding, int terms, int strips);

  // `rows` starts at the source's row, and `row` counts from the first strip's first.
  void write_row(const QuantizedForm& form, const QuantizedRows& rows, int row);

  std::vector<std::byte> codes;
  std::vector<std::byte> factors;
  std::vector<std::byte> units;

 private:
  void write_codes(const QuantizedForm& form, const uint8_t* source, int row);
  void write_factor(const QuantizedForm& form, float value, std::byte* destination) const;

  Coding coding_;
  int terms_;
};

// The codes that the CPU gives `source` for --quantization, so that both devices hold one model. Their groups are
// mixed, and the columns are padded to whole groups. Only the codes can be read, and only while `feedback` lives.
TensorSource rounded_source(const TensorSource& source, Quantization quantization,
                            std::span<const cpu::GroupFeedback> feedback);

// For Coding::mix_signs.
uint64_t mix_sign_bits();

}  // namespace estafet::cuda
