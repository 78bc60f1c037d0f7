#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/binary_file.h"
#include "checkpoint/gguf/tensor_types.h"
#include "checkpoint/settings.h"

namespace estafet::gguf {

class HeaderReader;

struct TensorEntry {
  uint32_t type_id = 0;
  std::vector<int64_t> shape;  // as in safetensors: the columns come last
  int64_t offset = 0;          // in the file
};

// One open GGUF file, whose header has been checked against its size.
class File {
 public:
  explicit File(std::filesystem::path path);

  const BinaryFile& data() const { return data_; }
  std::string name() const { return data_.path().string(); }
  const Settings& metadata() const { return *metadata_; }
  const std::map<std::string, TensorEntry>& tensors() const { return tensors_; }

  // Throws if the tensor's type is not supported.
  const TensorType& type_of(const std::string& tensor) const;

 private:
  void read_tensor_entry(HeaderReader& header);
  void place_tensors(int64_t header_bytes);
  int64_t bytes_of(const std::string& tensor) const;

  BinaryFile data_;
  std::optional<Settings> metadata_;
  std::map<std::string, TensorEntry> tensors_;
};

// Whether it is a file that starts as GGUF does, or is named as one.
bool is_gguf_file(const std::filesystem::path& path);

}  // namespace estafet::gguf
