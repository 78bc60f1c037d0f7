#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <map>

#include "base/error.h"
#include "base/hash.h"
#include "checkpoint/safetensors_file.h"
#include "checkpoint/weight_files.h"
#include "checkpoint/weights.h"

namespace estafet {
namespace {

// Reads a tensor's rows and remembers the hash of each, so the order and the number of reads do not matter.
class HashingReader {
 public:
  HashingReader(const SafetensorsFile& file, const StoredTensor& tensor)
      : file_(file),
        tensor_(tensor),
        row_bytes_(tensor.shape.back() * static_cast<int64_t>(size_of(*tensor.dtype))),
        row_hashes_((tensor.end - tensor.begin) / row_bytes_) {}

  int64_t rows() const { return std::ssize(row_hashes_); }
  int64_t bytes() const { return rows() * row_bytes_; }

  void read_rows(int64_t first, int64_t count, void* destination) {
    ESTAFET_CHECK(first >= 0 && count >= 0 && first + count <= rows());
    file_.read_data(tensor_.begin + first * row_bytes_, count * row_bytes_, destination);
    for (int64_t row = 0; row < count; ++row) {
      const uint64_t hash = checksum(static_cast<const char*>(destination) + row * row_bytes_, row_bytes_);
      row_hashes_[first + row].store(hash, std::memory_order_relaxed);
    }
  }

  uint64_t digest() {
    uint64_t digest = checksum(tensor_.name.data(), tensor_.name.size(), static_cast<uint64_t>(*tensor_.dtype));
    std::vector<char> scratch(row_bytes_);
    for (int64_t row = 0; row < rows(); ++row) {
      if (row_hashes_[row] == 0) read_rows(row, 1, scratch.data());
      digest = mix64(digest ^ row_hashes_[row]);
    }
    return digest;
  }

 private:
  const SafetensorsFile& file_;
  const StoredTensor& tensor_;
  int64_t row_bytes_;
  std::vector<std::atomic<uint64_t>> row_hashes_;  // 0 until read
};

class SafetensorsWeights final : public Weights {
 public:
  explicit SafetensorsWeights(const std::filesystem::path& folder) {
    const WeightFiles files = find_weight_files(folder);
    origin_ = files.size() == 1 ? folder / files.begin()->first : folder;
    for (const auto& [name, promised] : files) add_file(folder / name, promised);
  }

  bool contains(const std::string& name) const override { return locations_.contains(name); }

  TensorSource tensor(const std::string& name, std::span<const int64_t> shape) override {
    ESTAFET_CHECK(!shape.empty() && shape.back() > 0);
    if (!contains(name)) {
      fail(ErrorKind::kInvalid, "{} has no tensor {}, which config.json calls for", origin_.string(), name);
    }
    const auto [file, stored] = locations_.at(name);
    if (!stored->dtype) {
      fail(ErrorKind::kUnsupported, "{}: tensor {} is {}, but only BF16, F16 and F32 are supported",
           file->path().string(), name, stored->dtype_name);
    }
    if (!std::ranges::equal(stored->shape, shape)) {
      fail(ErrorKind::kInvalid, "{}: tensor {} has shape {}, but config.json calls for {}", file->path().string(), name,
           stored->shape, shape);
    }
    HashingReader& reader = readers_.try_emplace(name, *file, *stored).first->second;
    return {*stored->dtype, reader.rows(), shape.back(), [&reader](int64_t first, int64_t count, void* destination) {
              reader.read_rows(first, count, destination);
            }};
  }

  std::vector<std::string> unused() const override {
    std::vector<std::string> names;
    for (const auto& [name, location] : locations_) {
      if (!readers_.contains(name)) names.push_back(name);
    }
    return names;
  }

  int64_t total_bytes() const override {
    int64_t bytes = 0;
    for (const auto& [name, reader] : readers_) bytes += reader.bytes();
    return bytes;
  }

  uint64_t digest() override {
    uint64_t digest = 0;
    for (auto& [name, reader] : readers_) digest = mix64(digest ^ reader.digest());
    return digest;
  }

 private:
  struct Location {
    const SafetensorsFile* file;
    const StoredTensor* tensor;
  };

  void add_file(const std::filesystem::path& path, std::span<const std::string> promised) {
    const SafetensorsFile& file = files_.emplace_back(path);
    for (const StoredTensor& stored : file.tensors()) {
      const auto [location, added] = locations_.try_emplace(stored.name, Location{&file, &stored});
      if (!added) {
        fail(ErrorKind::kInvalid, "tensor {} is in both {} and {}", stored.name, location->second.file->path().string(),
             path.string());
      }
    }
    for (const std::string& name : promised) {
      if (!contains(name) || locations_.at(name).file != &file) {
        fail(ErrorKind::kInvalid, "{} has no tensor {}, although {} places it there", path.string(), name,
             kWeightsIndexFile);
      }
    }
  }

  std::filesystem::path origin_;
  std::deque<SafetensorsFile> files_;
  std::map<std::string, Location> locations_;
  std::map<std::string, HashingReader> readers_;
};

}  // namespace

std::unique_ptr<Weights> open_safetensors(const std::filesystem::path& folder) {
  return std::make_unique<SafetensorsWeights>(folder);
}

}  // namespace estafet
