#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/binary_file.h"
#include "checkpoint/gguf/tensor_types.h"
#include "checkpoint/settings.h"

namespace estafet::gguf {

struct TensorEntry {
  uint32_t type_id = 0;
  std::vector<int64_t> shape;  // as in safetensors: the columns come last
  const BinaryFile* part = nullptr;
  int64_t offset = 0;  // in the part
};

// One open GGUF model, in one file or in several parts. Each header has been checked against its file's size.
class File {
 public:
  using Open = std::function<BinaryFile(const std::filesystem::path&)>;

  // `path` may be any part.
  explicit File(const std::filesystem::path& path);
  File(const std::filesystem::path& path, const Open& open);
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  std::string name() const { return parts_.front().path().string(); }
  bool is_remote() const;
  const Settings& metadata() const { return *metadata_; }
  const std::map<std::string, TensorEntry>& tensors() const { return tensors_; }

  // Throws if the tensor's type is not supported.
  const TensorType& type_of(const std::string& tensor) const;

 private:
  Settings read_part(const BinaryFile& part);
  void place_tensors(const BinaryFile& part, const Settings& keys, int64_t header_bytes);
  int64_t bytes_of(const std::string& tensor) const;

  std::deque<BinaryFile> parts_;
  std::optional<Settings> metadata_;  // of the first part
  std::map<std::string, TensorEntry> tensors_;
};

// Whether it is a file that starts as GGUF does, or is named as one.
bool is_gguf_file(const std::filesystem::path& path);

}  // namespace estafet::gguf
