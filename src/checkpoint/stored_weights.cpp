#include "checkpoint/stored_weights.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <span>

#include "base/error.h"
#include "base/hash.h"

namespace estafet {

void HashingReader::read_rows(int64_t first, int64_t count, void* destination) {
  ESTAFET_CHECK(first >= 0 && count >= 0 && first + count <= rows());
  stored_.file->read(stored_.offset + first * row_bytes(), count * row_bytes(), destination);
  for (int64_t row = 0; row < count; ++row) {
    const uint64_t hash = checksum(static_cast<const char*>(destination) + row * row_bytes(), row_bytes());
    row_hashes_[first + row].store(hash, std::memory_order_relaxed);
  }
}

uint64_t HashingReader::digest(const std::string& name) {
  uint64_t digest = checksum(name.data(), name.size(), stored_.encoding);
  std::vector<char> scratch(row_bytes());
  for (int64_t row = 0; row < rows(); ++row) {
    if (row_hashes_[row] == 0) read_rows(row, 1, scratch.data());
    digest = mix64(digest ^ row_hashes_[row]);
  }
  return digest;
}

uint64_t StoredWeights::digest() {
  uint64_t digest = 0;
  for (auto& [name, reader] : readers_) digest = mix64(digest ^ reader.digest(name));
  return digest;
}

HashingReader& StoredWeights::hand_out(const std::string& name, const StoredRows& stored) {
  return readers_.try_emplace(name, stored).first->second;
}

int64_t elements_in(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

TensorSource make_quantized_source(int64_t rows, int64_t columns, const QuantizedSource& codes) {
  ESTAFET_CHECK(columns % codes.group_size == 0);
  const auto read_values = [columns, codes](int64_t first, int64_t count, void* destination) {
    const std::span values(static_cast<float*>(destination), count * columns);
    QuantizedBuffer buffer;
    decode_weights(codes, buffer.read(codes, columns, first, count), values);
    if (!codes.order) return;
    std::vector<float> sorted(columns);
    for (int64_t start = 0; start < std::ssize(values); start += columns) {
      std::copy_n(&values[start], columns, sorted.begin());
      for (int64_t place = 0; place < columns; ++place) values[start + (*codes.order)[place]] = sorted[place];
    }
  };
  const auto whole = [](int64_t size) { return size % kQuantizedColumnMultiple == 0; };
  const bool fits = whole(columns) && whole(codes.block_size) && (codes.group_size == 16 || whole(codes.group_size));
  return {DType::kFloat32, rows, columns, read_values, fits ? std::optional(codes) : std::nullopt};
}

}  // namespace estafet
