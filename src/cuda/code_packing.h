#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include "base/dtype.h"
#include "cuda/kernels/product_arguments.h"

// From a quantised source to the strips that Coding describes, on the host.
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

}  // namespace estafet::cuda
