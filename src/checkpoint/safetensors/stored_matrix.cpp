#include "checkpoint/safetensors/stored_matrix.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/types.h"

namespace estafet {
namespace {

constexpr int64_t kPackedWordBits = 32;

// In strips of rows, so that both sides stay in a cache and no second copy is held.
template <typename Element>
void read_turned(const StoredMatrix& stack, int64_t first, int64_t rows, uint8_t* destination) {
  constexpr int64_t kStripRows = 64;
  std::vector<Element> strip(kStripRows * stack.columns);
  for (int64_t done = 0; done < rows; done += kStripRows) {
    const int64_t count = std::min(kStripRows, rows - done);
    stack.read_rows(first + done, count, strip.data());
    for (int64_t column = 0; column < stack.columns; ++column) {
      uint8_t* next = destination + (column * rows + done) * sizeof(Element);
      for (int64_t row = 0; row < count; ++row, next += sizeof(Element)) {
        std::memcpy(next, &strip[row * stack.columns + column], sizeof(Element));
      }
    }
  }
}

class TurnedStack {
 public:
  TurnedStack(StoredMatrix stack, int64_t matrices) : stack_(std::move(stack)), rows_(stack_.rows / matrices) {}

  void read_rows(int64_t first, int64_t count, uint8_t* destination) {
    const int64_t row_bytes = rows_ * stack_.element_bytes;
    while (count > 0) {
      const int64_t row = first % stack_.columns;
      const int64_t rows = std::min(count, stack_.columns - row);
      destination = std::copy_n(hold(first / stack_.columns)->data() + row * row_bytes, rows * row_bytes, destination);
      first += rows;
      count -= rows;
    }
  }

 private:
  std::shared_ptr<const std::vector<uint8_t>> hold(int64_t matrix) {
    const std::scoped_lock lock(mutex_);
    if (held_ && matrix == held_matrix_) return held_;
    held_.reset();
    auto bytes = std::make_shared<std::vector<uint8_t>>(rows_ * stack_.row_bytes());
    const int size = stack_.element_bytes;
    ESTAFET_CHECK(size <= 4);
    const auto read = size == 4 ? read_turned<uint32_t> : size == 2 ? read_turned<uint16_t> : read_turned<uint8_t>;
    read(stack_, matrix * rows_, rows_, bytes->data());
    held_matrix_ = matrix;
    held_ = std::move(bytes);
    return held_;
  }

  StoredMatrix stack_;
  int64_t rows_;  // of each matrix, as it is stored
  std::mutex mutex_;
  int64_t held_matrix_ = 0;
  std::shared_ptr<const std::vector<uint8_t>> held_;
};

void unpack_stream(const uint8_t* __restrict bytes, unsigned bits, int64_t count, uint8_t* __restrict fields) {
  if (bits == 8) {
    std::memcpy(fields, bytes, count);
    return;
  }
  int64_t done = 0;
  for (; bits == 4 && done + 1 < count; done += 2) {
    fields[done] = bytes[done / 2] & 0xfU;
    fields[done + 1] = bytes[done / 2] >> 4U;
  }
  for (; done < count; ++done) {
    const uint64_t bit = done * bits;
    const unsigned upper = bit % 8 + bits > 8 ? bytes[bit / 8 + 1] : 0;
    fields[done] = ((bytes[bit / 8] | upper << 8U) >> (bit % 8)) & ((1U << bits) - 1);
  }
}

}  // namespace

std::vector<uint8_t> StoredMatrix::read(int64_t first, int64_t count) const {
  std::vector<uint8_t> bytes(count * row_bytes());
  read_rows(first, count, bytes.data());
  return bytes;
}

StoredMatrix turned(const StoredMatrix& stack, int64_t matrices) {
  const auto read = [view = std::make_shared<TurnedStack>(stack, matrices)](int64_t first, int64_t count, void* rows) {
    view->read_rows(first, count, static_cast<uint8_t*>(rows));
  };
  return {matrices * stack.columns, stack.rows / matrices, stack.element_bytes, read};
}

FieldReader fields_along_rows(StoredMatrix packed, int bits, int64_t columns) {
  ESTAFET_CHECK(columns * bits <= packed.row_bytes() * 8);
  if (bits == 8 && packed.row_bytes() == columns) return std::move(packed.read_rows);
  return [packed = std::move(packed), bits, columns](int64_t first, int64_t count, uint8_t* fields) {
    const std::vector<uint8_t> bytes = packed.read(first, count);
    for (int64_t row = 0; row < count; ++row) {
      unpack_stream(&bytes[row * packed.row_bytes()], bits, columns, fields + row * columns);
    }
  };
}

FieldReader fields_down_columns(StoredMatrix words, int bits, int64_t matrix_rows, std::span<const int> places) {
  ESTAFET_CHECK(words.element_bytes == sizeof(uint32_t));
  return [words = std::move(words), bits, matrix_rows, places](int64_t first, int64_t count, uint8_t* fields) {
    const int64_t columns = words.columns;
    const int64_t matrix_words = ceil_div(matrix_rows * bits, kPackedWordBits);
    std::vector<uint32_t> held(2 * columns);  // a row of words, and the next if a number runs on into it
    int64_t held_row = -1;
    for (int64_t row = first; row < first + count; ++row, fields += columns) {
      int64_t number = row % matrix_rows;
      if (!places.empty()) number += places[number % std::ssize(places)] - number % std::ssize(places);
      const int64_t word_row = row / matrix_rows * matrix_words + number * bits / kPackedWordBits;
      const auto shift = static_cast<unsigned>(number * bits % kPackedWordBits);
      const bool runs_on = shift + bits > kPackedWordBits;
      if (word_row != held_row || runs_on) words.read_rows(word_row, runs_on ? 2 : 1, held.data());
      held_row = word_row;
      const uint32_t* lower = held.data();
      const uint32_t* upper = lower + columns;
      const unsigned mask = (1U << bits) - 1;
      for (int64_t i = 0; i < columns; ++i) fields[i] = ((lower[i] | uint64_t{upper[i]} << 32U) >> shift) & mask;
    }
  };
}

FieldReader shifted_fields(FieldReader read, int64_t columns, int shift, uint8_t mask) {
  return [read = std::move(read), columns, shift, mask](int64_t first, int64_t count, uint8_t* fields) {
    read(first, count, fields);
    std::transform(fields, fields + count * columns, fields,
                   [shift, mask](uint8_t field) { return static_cast<uint8_t>(field + shift) & mask; });
  };
}

}  // namespace estafet
