#include "backend/cpu/latent/panels.h"

#include <algorithm>

namespace estafet::cpu::latent {

RowSpan::RowSpan(const RowList& list, Range places)
    : first(places.begin / kSpanRows * kSpanRows), blocks(blocks_of(places)) {
  for (int i = 0; i < kSpanRows; ++i) {
    const int place = std::clamp(first + i, places.begin, places.end - 1);
    cells[i] = list.cells.at(*list.entry, list.row_at(place), 0);
  }
}

Range RowSpan::blocks_of(Range places) const {
  return {std::max(places.begin - first, 0) / kBlockTerms,
          ceil_div(std::clamp(places.end - first, 0, kSpanRows), kBlockTerms)};
}

void RowSpan::prefetch(Range rows, int64_t cell_bytes) const {
  for (int row = rows.begin; row < std::min(rows.end, blocks.end * kBlockTerms); ++row) {
    for (int64_t line = 0; line < cell_bytes; line += kLineBytes) __builtin_prefetch(cells[row] + line, 0, 2);
  }
}

int64_t TaskPanels::floats(const RowFormat& format) {
  return (kTaskQueries + 2 * kSpanRows + kBlockTerms) * format.elements();
}

TaskPanels::TaskPanels(const Machine& machine, const RowKernels& kernels, const RowFormat& format, int queries,
                       float* memory)
    : products_(machine.products_for(format.dtype)),
      kernels_(kernels),
      format_(format),
      tiles_(queries, products_.max_rows),
      queries_(reinterpret_cast<std::byte*>(memory)),
      keys_(reinterpret_cast<std::byte*>(memory + kTaskQueries * format.elements())),
      values_(keys_ + kSpanRows * format.plain_bytes()),
      widened_(values_ + kSpanRows * format.plain_bytes()) {}

void TaskPanels::pack_span(const RowSpan& span, int value_blocks) const {
  const int64_t bytes = block_bytes(format_.dtype);
  std::array<const std::byte*, kBlockTerms> widened{};
  for (int64_t block = span.blocks.begin; block < span.blocks.end; ++block) {
    const std::byte* const* rows = &span.cells[block * kBlockTerms];
    if (format_.float8) {
      for (int i = 0; i < kBlockTerms; ++i) {
        std::byte* row = widened_ + i * format_.plain_bytes();
        kernels_.widen_row(rows[i], format_.blocks, row);
        widened[i] = row;
      }
      rows = widened.data();
    }
    kernels_.pack_keys({rows, format_.dtype, format_.blocks, keys_ + block * format_.blocks * bytes, bytes});
    kernels_.pack_values({rows, format_.dtype, value_blocks, values_ + block * bytes, kSpanBlocks * bytes});
  }
}

void TaskPanels::score(Range tile, Range blocks, float* scores) const {
  const int64_t bytes = block_bytes(format_.dtype);
  const auto panel = [&](int block) { return keys_ + bytes * format_.blocks * std::min(block, blocks.end - 1); };
  for (int block = blocks.begin; block < blocks.end; block += 2, scores += kTileColumns) {
    products_.multiply[tile.size()]({.rows = packed_tile(tile),
                                     .columns = {{panel(block), panel(block + 1)}, bytes},
                                     .blocks = format_.blocks,
                                     .sums = scores,
                                     .sums_stride = kSpanRows});
  }
}

PanelPair TaskPanels::values(int value_block, int value_blocks, int first) const {
  const int64_t bytes = block_bytes(format_.dtype);
  const auto panel = [&](int block) {
    return values_ + (std::min(block, value_blocks - 1) * kSpanBlocks + first) * bytes;
  };
  return {{panel(value_block), panel(value_block + 1)}, bytes};
}

}  // namespace estafet::cpu::latent
