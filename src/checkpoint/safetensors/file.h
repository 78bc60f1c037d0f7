#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "checkpoint/binary_file.h"

namespace estafet {

struct StoredTensor {
  std::string name;
  std::string dtype_name;
  std::optional<DType> dtype;  // none if Estafet cannot compute with it
  int element_bytes = 0;       // 0 if Estafet cannot read it
  std::vector<int64_t> shape;
  int64_t begin = 0;  // bytes from the end of the header
  int64_t end = 0;

  bool is_float8() const { return dtype_name == "F8_E4M3"; }
  bool is_byte() const { return dtype_name == "I8"; }
  bool is_integer() const { return dtype_name == "I32" || dtype_name == "I64"; }
  // The two spellings of E8M0.
  bool is_exponent() const { return dtype_name == "U8" || dtype_name == "F8_E8M0"; }
};

// One open file, whose header has been checked against its size.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(std::filesystem::path location);

  const std::filesystem::path& path() const { return file_.path(); }
  const BinaryFile& data() const { return file_; }
  int64_t data_offset() const { return data_offset_; }
  const std::vector<StoredTensor>& tensors() const { return tensors_; }

 private:
  std::string read_header() const;
  void check_extents() const;

  BinaryFile file_;
  int64_t data_offset_ = 0;
  std::vector<StoredTensor> tensors_;  // in file order
};

}  // namespace estafet
