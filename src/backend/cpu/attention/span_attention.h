#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backend/attention.h"
#include "backend/cpu/attention/kernels.h"
#include "backend/cpu/attention/kv_cache.h"
#include "backend/cpu/attention/query_group.h"
#include "backend/cpu/machine/machine.h"

namespace estafet::cpu {

inline constexpr int kMaxGroupQueries = 192;

// What the tasks of one attention operation share.
struct AttentionCall {
  const Machine& machine;
  const Attention& attention;
  LayerCells cells;
  Tensor queries;
  Tensor output;
  const ProductKernels& products = machine.products_for(machine.cached_panel_dtype());
  AttentionKernels kernels = attention_kernels(machine.instructions.width);
  int head_blocks = ceil_div(attention.head_size, kBlockTerms);
  int sums_stride = round_up(attention.head_size, kTileColumns);
  int64_t panel_block_bytes = block_bytes(products.panel_dtype);
  int64_t cached_block_bytes = machine.float8_cache ? kFloat8BlockBytes : panel_block_bytes;

  int64_t softmax_floats(int rows) const { return PartialSoftmax::floats(rows, sums_stride); }
  PartialSoftmax softmax_at(float* memory, int rows) const { return PartialSoftmax::at(memory, rows, sums_stride); }
  void write_outputs(const QueryGroup& group, const PartialSoftmax& softmax) const;
};

// The byte offsets of a span's cells. Entries past the end repeat the last cell.
using SpanCells = std::array<int64_t, kSpanTiles + 1>;

SpanCells locate_cells(const PartCells& part, const QueryGroup& group, const Span& span);

// One group's softmax over one span at a time. A row's bits depend on no other row and on no other span.
class SpanAttention {
 public:
  static int64_t scratch_floats(const AttentionCall& call);

  SpanAttention(const AttentionCall& call, const QueryGroup& group, float* scratch);

  // Folds the span into `running`. `keys_ahead` are the cells that this thread will probably read next.
  void fold(const Span& span, const SpanCells& keys, const SpanCells& keys_ahead, const PartialSoftmax& running);

 private:
  // A span's keys or values where the products can read them.
  struct Panels {
    const std::byte* memory = nullptr;
    SpanCells cells;
  };

  std::byte* packed_tile(Range rows) const;
  Panels readable(CellKind kind, const SpanCells& cells, const SpanCells& ahead) const;
  void multiply(CellKind kind, Range rows, const TileProduct& product, int first_head_block = 0) const;
  int first_block(Range tiles) const;
  void fold_tile(int row_tile, const PartialSoftmax& running);
  void score(Range rows, Range tiles);
  void cap_scores(Range rows, Range tiles);
  void mask_outside_reach(Range rows, Range tiles);
  void mask_outside_blocks(Range rows, Range tiles);
  void weigh_values(Range rows, Range tiles);
  void weigh_joined_values(int row_tile, Range tiles, bool join);
  void fetch_keys_ahead(int share, int shares) const;

  alignas(kLineBytes) std::array<float, kMaxProductRows * kSpanTokens> scores_;
  std::array<std::byte, sizeof(float) * kMaxProductRows * kSpanTokens> weights_;
  std::array<Range, kMaxGroupQueries> reach_;
  const AttentionCall& call_;
  const QueryGroup& group_;
  EvenSplit row_tiles_;
  bool reads_codes_;  // of 8-bit cells, which are otherwise widened first
  int64_t read_block_bytes_;
  PartialSoftmax tile_softmax_;
  std::byte* packed_queries_;
  std::byte* widened_;
  std::byte* joined_values_;  // [block of the head][cell]
  Span span_;
  Panels keys_;
  Panels values_;  // without memory until the first scores have fetched them
  SpanCells cached_values_;
  SpanCells keys_ahead_;
};

}  // namespace estafet::cpu
