#include "checkpoint/stored_weights.h"

#include <array>

#include "base/error.h"
#include "base/hash.h"

namespace estafet {
namespace {

constexpr std::array<float, 256> kFloat8Values = [] {
  std::array<float, 256> values{};
  for (size_t code = 0; code < values.size(); ++code) values[code] = float8_to_float(static_cast<uint8_t>(code));
  return values;
}();

void decode_group(CodeKind kind, const uint8_t* codes, int size, float scale, float offset, float* values) {
  if (kind == CodeKind::kSigned) {
    for (int i = 0; i < size; ++i) values[i] = scale * static_cast<float>(static_cast<int8_t>(codes[i]));
  } else if (kind == CodeKind::kOffset) {
    for (int i = 0; i < size; ++i) values[i] = scale * static_cast<float>(codes[i]) + offset;
  } else {
    for (int i = 0; i < size; ++i) values[i] = scale * kFloat8Values[codes[i]];
  }
}

}  // namespace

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

TensorSource make_quantized_source(int64_t rows, int64_t columns, const QuantizedSource& codes) {
  ESTAFET_CHECK(columns % codes.group_size == 0);
  const auto read_values = [columns, codes](int64_t first, int64_t count, void* destination) {
    const int size = codes.group_size;
    const int64_t groups = count * columns / size;
    std::vector<uint8_t> bytes(count * columns);
    std::vector<float> scales(groups);
    std::vector<float> offsets(groups);
    codes.read_rows(first, count, bytes.data(), scales.data(), offsets.data());
    for (int64_t group = 0; group < groups; ++group) {
      decode_group(codes.kind, &bytes[group * size], size, scales[group], offsets[group],
                   static_cast<float*>(destination) + group * size);
    }
  };
  return {DType::kFloat32, rows, columns, read_values, codes};
}

}  // namespace estafet
