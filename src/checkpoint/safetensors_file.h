#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/files.h"

namespace estafet {

struct StoredTensor {
  std::string name;
  std::string dtype_name;
  std::optional<DType> dtype;  // none if Estafet cannot compute with it
  std::vector<int64_t> shape;
  int64_t begin = 0;  // bytes from the end of the header
  int64_t end = 0;
};

// One open file, whose header has been checked against its size.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  const std::vector<StoredTensor>& tensors() const { return tensors_; }

  // `offset` counts from the end of the header. Any thread may call this.
  void read_data(int64_t offset, int64_t size, void* destination) const;

 private:
  std::string read_header(int64_t file_size) const;
  void check_extents(int64_t data_size) const;
  void read_at(int64_t offset, int64_t size, void* destination) const;

  std::filesystem::path path_;
  FileDescriptor file_;
  int64_t data_offset_ = 0;
  std::vector<StoredTensor> tensors_;  // in file order
};

}  // namespace estafet
