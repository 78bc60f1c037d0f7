#include "model/layers/transposed.h"

#include <cstring>
#include <memory>
#include <mutex>
#include <vector>

namespace estafet {
namespace {

template <typename Element>
TensorSource transposed_as(const TensorSource& source) {
  struct Held {
    std::mutex mutex;
    std::vector<Element> elements;
  };
  const auto read = [source, held = std::make_shared<Held>()](int64_t first, int64_t count, void* destination) {
    if (const std::scoped_lock lock(held->mutex); held->elements.empty()) {
      std::vector<Element> elements(source.rows * source.columns);
      source.read_rows(0, source.rows, elements.data());
      held->elements = std::move(elements);
    }
    auto* next = static_cast<std::byte*>(destination);
    for (int64_t column = first; column < first + count; ++column) {
      for (int64_t row = 0; row < source.rows; ++row, next += sizeof(Element)) {
        std::memcpy(next, &held->elements[row * source.columns + column], sizeof(Element));
      }
    }
  };
  return {source.dtype, source.columns, source.rows, read};
}

}  // namespace

TensorSource transposed(const TensorSource& source) {
  return source.dtype == DType::kFloat32 ? transposed_as<float>(source) : transposed_as<uint16_t>(source);
}

}  // namespace estafet
