#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backend/cpu/latent/kernels.h"
#include "backend/cpu/latent/rows.h"

// Cached rows are plain, so that any of them can be read alone. They become panels a span at a time, once for all the
// queries of a task.

namespace estafet::cpu::latent {

inline constexpr int kSpanRows = 64;
inline constexpr int kSpanBlocks = kSpanRows / kBlockTerms;
inline constexpr int kTaskQueries = 128;

// The rows that a sequence reads in one part, by their places in a list.
struct RowList {
  PartCells cells;
  const BatchEntry* entry = nullptr;
  const int32_t* selection = nullptr;  // without one, a place is a row
  int group_size = 1;
  int selected = 0;  // the places that its groups fill
  Range tail;        // the rows that follow those

  int row_at(int place) const {
    if (selection == nullptr) return place;
    if (place >= selected) return tail.begin + place - selected;
    return selection[place / group_size] * group_size + place % group_size;
  }
};

// The cells of a span of a list. Spans start at multiples of kSpanRows, and blocks count from there.
struct RowSpan {
  RowSpan() = default;
  // The first span of `places`, which must have some. Places outside them repeat the nearest cell, so no stale one is
  // ever read.
  RowSpan(const RowList& list, Range places);

  int end() const { return first + kSpanRows; }
  // The blocks that have any of `places`.
  Range blocks_of(Range places) const;
  void prefetch(Range rows, int64_t cell_bytes) const;

  int first = 0;
  Range blocks;
  std::array<const std::byte*, kSpanRows> cells{};
};

// One thread's packed queries and span.
class TaskPanels {
 public:
  // Whole cache lines.
  static int64_t floats(const RowFormat& format);

  TaskPanels(const Machine& machine, const RowKernels& kernels, const RowFormat& format, int queries, float* memory);

  const ProductKernels& products() const { return products_; }
  const EvenSplit& tiles() const { return tiles_; }

  // Packs query_at(i) * factor for each query.
  template <typename QueryAt>
  void pack_queries(int size, float factor, const QueryAt& query_at) const {
    for (int index = 0; index < tiles_.count(); ++index) {
      products_.pack_tile(tiles_[index], size, factor, packed_tile(tiles_[index]), query_at);
    }
  }

  // The rows as keys, and their first `value_blocks` blocks as values.
  void pack_span(const RowSpan& span, int value_blocks) const;
  // `scores` has kSpanRows for each query of the tile, and starts with the first of `blocks`.
  void score(Range tile, Range blocks, float* scores) const;
  // Two blocks of the values' elements, from the span's block `first` on. An odd last one comes twice.
  PanelPair values(int value_block, int value_blocks, int first) const;

 private:
  std::byte* packed_tile(Range tile) const { return queries_ + tile.begin * products_.row_bytes(format_.blocks); }

  const ProductKernels& products_;
  const RowKernels& kernels_;
  RowFormat format_;
  EvenSplit tiles_;
  std::byte* queries_;
  std::byte* keys_;
  std::byte* values_;
  std::byte* widened_;
};

}  // namespace estafet::cpu::latent
