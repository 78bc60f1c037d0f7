#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "checkpoint/binary_file.h"
#include "checkpoint/weights.h"

namespace estafet {

struct StoredRows {
  const BinaryFile* file = nullptr;
  int64_t offset = 0;
  int64_t rows = 0;
  int64_t row_bytes = 0;
  uint64_t encoding = 0;  // differs between tensors whose bytes mean different things
};

// Reads a tensor's rows and remembers the hash of each, so the order and the number of reads do not matter.
class HashingReader {
 public:
  explicit HashingReader(const StoredRows& stored) : stored_(stored), row_hashes_(stored.rows) {}

  int64_t rows() const { return stored_.rows; }
  int64_t row_bytes() const { return stored_.row_bytes; }

  // Any thread may call this.
  void read_rows(int64_t first, int64_t count, void* destination);
  uint64_t digest(const std::string& name);

 private:
  StoredRows stored_;
  std::vector<std::atomic<uint64_t>> row_hashes_;  // 0 until read
};

// Weights in files. All reading goes through a HashingReader, so the digest is of the stored bytes, however they are
// decoded.
class StoredWeights : public Weights {
 public:
  uint64_t digest() final;

 protected:
  HashingReader& hand_out(const std::string& name, const StoredRows& stored);
  bool handed_out(const std::string& name) const { return readers_.contains(name); }

 private:
  std::map<std::string, HashingReader> readers_;
};

int64_t elements_in(std::span<const int64_t> shape);

// A source that gives `codes` as they are, and as float32. Here the groups may have any size that divides the columns;
// if the sizes are not those that QuantizedForm promises, it gives only float32.
TensorSource make_quantized_source(int64_t rows, int64_t columns, const QuantizedSource& codes);

}  // namespace estafet
