#include "checkpoint/gguf/tensor_views.h"

#include "base/dtype.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace estafet::gguf {
namespace {

using ReadBytes = std::function<void(int64_t first, int64_t count, void* destination)>;

ReadBytes read_selected_rows(HashingReader& reader, const Selection& rows) {
  return [&reader, rows](int64_t first, int64_t count, void* destination) {
    const auto place = [&](int64_t row) { return rows.order.stored_place(rows.first + first + row); };
    for (int64_t done = 0; done < count;) {
      int64_t run = 1;
      while (done + run < count && place(done + run) == place(done) + run) ++run;
      reader.read_rows(place(done), run, static_cast<char*>(destination) + done * reader.row_bytes());
      done += run;
    }
  };
}

ReadBytes with_columns_in_order(ReadBytes read, int64_t columns, int64_t element_bytes, const Transposition& order) {
  return [=, read = std::move(read)](int64_t first, int64_t count, void* destination) {
    std::vector<std::byte> stored(count * columns * element_bytes);
    read(first, count, stored.data());
    for (int64_t at = 0; at < count * columns; at += order.unit) {
      const int64_t column = at % columns;
      std::copy_n(&stored[(at - column + order.stored_place(column)) * element_bytes], order.unit * element_bytes,
                  static_cast<std::byte*>(destination) + at * element_bytes);
    }
  };
}

QuantizedSource unpacking(const TensorType& type, int64_t columns, ReadBytes read_bytes) {
  const auto read = [&type, columns, read_bytes = std::move(read_bytes)](int64_t first, int64_t count,
                                                                         const QuantizedRows& rows) {
    const int64_t blocks = count * columns / type.block_size;
    std::vector<uint8_t> bytes(blocks * type.block_bytes);
    read_bytes(first, count, bytes.data());
    for (int64_t block = 0; block < blocks; ++block) {
      type.unpack(&bytes[block * type.block_bytes], rows.after(block * type.block_size, type.form));
    }
  };
  return {type.form, read};
}

}  // namespace

int64_t Transposition::stored_place(int64_t place) const {
  if (place < start || !changes_order()) return place;
  const int64_t in_grid = (place - start) % grid_size();
  const int64_t cell = in_grid / unit;
  return place - in_grid + (cell % inner * outer + cell / inner) * unit + in_grid % unit;
}

TensorSource view_rows(HashingReader& reader, const TensorType& type, const Selection& rows,
                       const Transposition& column_order) {
  const int64_t columns = reader.row_bytes() / type.block_bytes * type.block_size;
  const ReadBytes read = read_selected_rows(reader, rows);
  if (type.dtype) {
    return {*type.dtype, rows.count, columns,
            column_order.changes_order() ? with_columns_in_order(read, columns, type.block_bytes, column_order) : read};
  }
  QuantizedSource codes = unpacking(type, columns, read);
  // A block may span heads, so the codes stay where they are and the backend shuffles its inputs.
  if (column_order.changes_order()) {
    std::vector<int32_t> order(columns);
    for (int32_t column = 0; column < columns; ++column) order[column_order.stored_place(column)] = column;
    codes.order = std::make_shared<const std::vector<int32_t>>(std::move(order));
  }
  return make_quantized_source(rows.count, columns, codes);
}

TensorSource view_elements(const TensorSource& stored, const Selection& elements, int64_t columns,
                           float (*undo)(float stored)) {
  const auto read = [=](int64_t first, int64_t count, void* destination) {
    // An expert's bias is a small part of its tensor.
    const bool whole = elements.order.changes_order();
    const int64_t begin = whole ? 0 : elements.first / stored.columns;
    const int64_t end = whole ? stored.rows : (elements.first + elements.count - 1) / stored.columns + 1;
    const std::vector<float> values = read_as_float32(stored, begin, end - begin);
    for (int64_t at = 0; at < count * columns; ++at) {
      const int64_t place = elements.order.stored_place(elements.first + first * columns + at);
      static_cast<float*>(destination)[at] = undo(values[place - begin * stored.columns]);
    }
  };
  return {DType::kFloat32, elements.count / columns, columns, read};
}

}  // namespace estafet::gguf
