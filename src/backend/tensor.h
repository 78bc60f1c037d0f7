#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace estafet {

// A non-owning view of activations or indices in a backend's memory. Only the backend dereferences it.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  int rows = 0;
  int columns = 0;
  int64_t stride = 0;  // in elements, from one row to the next

  // `Element` is that of the dtype.
  template <typename Element = float>
  Element* row(int64_t index) const {
    return static_cast<Element*>(data) + index * stride;
  }
  Tensor slice_rows(int first, int count) const { return {at(first * stride), dtype, count, columns, stride}; }
  Tensor slice_columns(int first, int count) const { return {at(first), dtype, rows, count, stride}; }
  // The same memory, for a dtype of the same size.
  Tensor viewed_as(DType other) const { return {data, other, rows, columns, stride}; }

  // The same shape in other memory, without padding.
  Tensor packed_at(void* memory) const { return {memory, dtype, rows, columns, columns}; }

  int64_t stride_bytes() const { return stride * static_cast<int64_t>(size_of(dtype)); }
  // These two leave out the padding.
  int64_t row_bytes() const { return columns * static_cast<int64_t>(size_of(dtype)); }
  int64_t packed_bytes() const { return rows * row_bytes(); }

 private:
  void* at(int64_t element) const { return static_cast<std::byte*>(data) + element * size_of(dtype); }
};

// Something that a backend has loaded into its own memory and format. Only that backend can use it.
class Loaded {
 public:
  Loaded() = default;
  Loaded(const Loaded&) = delete;
  Loaded& operator=(const Loaded&) = delete;
  virtual ~Loaded() = default;
};

class Linear : public Loaded {};  // a projection, an embedding table, or both at once
class Norm : public Loaded {};    // a norm's gains and epsilon
class Rope : public Loaded {};
class Values : public Loaded {};  // a small tensor, kept in float32: decay rates, a convolution's taps

// Which of a step's tokens a tensor has rows for. Once the last layer has written the cache, only outputs matter.
enum class Rows : uint8_t { kAll, kOutputs };

}  // namespace estafet
