#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/dtype.h"

namespace estafet::gguf {

// How a row is stored: as blocks of `block_size` values.
struct TensorType {
  uint32_t id = 0;
  std::string_view name;
  int block_size = 1;
  int block_bytes = 0;
  std::optional<DType> dtype;  // none if it is quantised, and then the rest applies

  QuantizedForm form{};
  void (*unpack)(const uint8_t* block, const QuantizedRows& rows) = nullptr;  // one block
};

// Null if it is not supported.
const TensorType* find_tensor_type(uint32_t id);

// "NAME, but the supported types are ...", for an id that is not supported.
std::string describe_unsupported_type(uint32_t id);

}  // namespace estafet::gguf
