#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

// The raw rows of a tensor, and the small numbers that are packed into them.

namespace estafet {

// A matrix, or a stack of matrices one after another.
struct StoredMatrix {
  int64_t rows = 0;
  int64_t columns = 0;
  int element_bytes = 0;
  // Safe to call from several threads. Throws Error.
  std::function<void(int64_t first, int64_t count, void* destination)> read_rows;

  int64_t row_bytes() const { return columns * element_bytes; }
  std::vector<uint8_t> read(int64_t first, int64_t count) const;
};

// Each of a stack of `matrices` transposed. The view holds the one that was last read, all of it.
StoredMatrix turned(const StoredMatrix& stack, int64_t matrices = 1);

// Writes `count` rows from `first` on, a byte for each number.
using FieldReader = std::function<void(int64_t first, int64_t count, uint8_t* fields)>;

// Each row is a little-endian stream of `columns` numbers of `bits` bits.
FieldReader fields_along_rows(StoredMatrix packed, int bits, int64_t columns);

// Each column of 32-bit words is such a stream, which starts afresh with every `matrix_rows` numbers. If there are
// `places`, number i of each word lies at places[i].
FieldReader fields_down_columns(StoredMatrix words, int bits, int64_t matrix_rows, std::span<const int> places = {});

// Adds `shift` to each number of rows of `columns`, and keeps the bits of `mask`.
FieldReader shifted_fields(FieldReader read, int64_t columns, int shift, uint8_t mask = 0xff);

}  // namespace estafet
