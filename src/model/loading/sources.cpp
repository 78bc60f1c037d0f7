#include "model/loading/sources.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <numeric>
#include <span>
#include <utility>

#include "base/error.h"

namespace estafet {
namespace {

int64_t total_size(std::span<const Range> pieces, int64_t limit) {
  int64_t size = 0;
  for (const Range& piece : pieces) {
    ESTAFET_CHECK(piece.begin >= 0 && piece.begin <= piece.end && piece.end <= limit);
    size += piece.size();
  }
  return size;
}

// Pieces of a source's rows, one after another. There may be thousands, as where a gate and an up part take turns.
class JoinedRows {
 public:
  explicit JoinedRows(std::vector<Range> pieces) : pieces_(std::move(pieces)), ends_(pieces_.size()) {
    std::transform_inclusive_scan(pieces_.begin(), pieces_.end(), ends_.begin(), std::plus(),
                                  [](Range piece) -> int64_t { return piece.size(); });
  }

  // Calls read(first source row, rows, rows done) for the joined rows from `first` on.
  template <typename Read>
  void for_each_stretch(int64_t first, int64_t count, const Read& read) const {
    int64_t done = 0;
    for (auto end = std::ranges::upper_bound(ends_, first); done < count; ++end) {
      const int64_t left = *end - (first + done);
      const int64_t rows = std::min(left, count - done);
      if (rows > 0) read(pieces_.at(end - ends_.begin()).end - left, rows, done);
      done += rows;
    }
  }

 private:
  std::vector<Range> pieces_;
  std::vector<int64_t> ends_;
};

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
    // Row by row of the source, whose cache lines are then read only once.
    for (int64_t row = 0; row < source.rows; ++row) {
      const Element* elements = &held->elements[row * source.columns + first];
      for (int64_t column = 0; column < count; ++column) {
        std::memcpy(static_cast<Element*>(destination) + column * source.rows + row, elements + column,
                    sizeof(Element));
      }
    }
  };
  return {source.dtype, source.columns, source.rows, read};
}

}  // namespace

TensorSource slice_rows(const TensorSource& source, Range rows) {
  return rows.size() == source.rows ? source : join_rows(source, {rows});
}

TensorSource join_rows(const TensorSource& source, std::vector<Range> pieces) {
  TensorSource joined = source;
  joined.rows = total_size(pieces, source.rows);
  const int64_t row_bytes = source.columns * static_cast<int64_t>(size_of(source.dtype));
  const auto stretches = std::make_shared<const JoinedRows>(std::move(pieces));
  joined.read_rows = [stretches, row_bytes, read = source.read_rows](int64_t first, int64_t count, void* destination) {
    stretches->for_each_stretch(first, count, [&](int64_t row, int64_t rows, int64_t done) {
      read(row, rows, static_cast<std::byte*>(destination) + done * row_bytes);
    });
  };
  if (!source.quantized) return joined;
  joined.quantized->read_rows = [stretches, columns = source.columns, whole = *source.quantized](
                                    int64_t first, int64_t count, const QuantizedRows& destination) {
    stretches->for_each_stretch(first, count, [&](int64_t row, int64_t rows, int64_t done) {
      whole.read_rows(row, rows, destination.after(done * columns, whole));
    });
  };
  return joined;
}

TensorSource join_columns(const TensorSource& source, std::vector<Range> pieces) {
  const int64_t columns = total_size(pieces, source.columns);
  const auto read = [source, pieces = std::move(pieces)](int64_t first, int64_t count, void* destination) {
    const size_t element = size_of(source.dtype);
    std::vector<std::byte> whole(source.columns * element);
    auto* next = static_cast<std::byte*>(destination);
    for (int64_t row = first; row < first + count; ++row) {
      source.read_rows(row, 1, whole.data());
      for (const Range& piece : pieces) next = std::copy_n(&whole[piece.begin * element], piece.size() * element, next);
    }
  };
  return {source.dtype, source.rows, columns, read};
}

TensorSource stack_rows(std::vector<TensorSource> sources) {
  TensorSource stacked{sources.at(0).dtype, 0, sources.front().columns};
  for (const TensorSource& source : sources) stacked.rows += source.rows;
  const int64_t row_bytes = stacked.columns * static_cast<int64_t>(size_of(stacked.dtype));
  stacked.read_rows = [sources = std::move(sources), row_bytes](int64_t first, int64_t count, void* destination) {
    auto* next = static_cast<std::byte*>(destination);
    for (auto source = sources.begin(); count > 0; ++source) {
      const int64_t rows = std::clamp<int64_t>(source->rows - first, 0, count);
      if (rows > 0) source->read_rows(first, rows, next);
      first = std::max<int64_t>(first - source->rows, 0);
      count -= rows;
      next += rows * row_bytes;
    }
  };
  return stacked;
}

TensorSource transposed(const TensorSource& source) {
  return source.dtype == DType::kFloat32 ? transposed_as<float>(source) : transposed_as<uint16_t>(source);
}

TensorSource computed_source(int rows, int columns, std::function<float(int64_t row, int64_t column)> element) {
  const auto read = [columns, element = std::move(element)](int64_t first, int64_t count, void* destination) {
    auto* next = static_cast<float*>(destination);
    for (int64_t index = 0; index < count * columns; ++index) {
      *next++ = element(first + index / columns, index % columns);
    }
  };
  return {DType::kFloat32, rows, columns, read};
}

std::vector<Range> piece_of_each(Range heads, int size, Range piece) {
  std::vector<Range> pieces;
  for (int head = heads.begin; head < heads.end; ++head) {
    pieces.push_back({head * size + piece.begin, head * size + piece.end});
  }
  return pieces;
}

}  // namespace estafet
