#pragma once

#include <cstdint>

namespace estafet {

// A non-owning view of float32 activations in a backend's memory. Only the backend dereferences it.
struct Tensor {
  float* data = nullptr;
  int rows = 0;
  int columns = 0;
  int64_t stride = 0;  // in elements, from one row to the next

  float* row(int64_t index) const { return data + index * stride; }
  Tensor slice_rows(int first, int count) const { return {row(first), count, columns, stride}; }
  Tensor slice_columns(int first, int count) const { return {data + first, rows, count, stride}; }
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
class Norm : public Loaded {};    // an RMS norm's gains and epsilon
class Rope : public Loaded {};
class Values : public Loaded {};  // a small tensor, kept in float32: decay rates, a convolution's taps

// Which of a step's tokens a tensor has rows for. Once the last layer has written the cache, only outputs matter.
enum class Rows : uint8_t { kAll, kOutputs };

}  // namespace estafet
