#include "backend/cpu/attention/span_attention.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numbers>

#include "backend/cpu/host_values.h"

namespace estafet::cpu {
namespace {

constexpr float kMaskedScore = -std::numeric_limits<float>::infinity();

// Of a head whose values are fetched ahead.
constexpr int kMaxHeadBlocks = 32;

// Prefetches consecutive lines from each offset, as if two panels took turns there. Memory serves the sweeps of many
// cells faster than those of few.
PanelPair line_after_line(const std::byte* memory, const int64_t* offsets) {
  return {.panels = {memory, memory + kLineBytes}, .block_offsets = offsets, .line_stride = 2 * kLineBytes};
}

int64_t packed_query_floats(const AttentionCall& call) { return int64_t{kMaxGroupQueries} * call.sums_stride; }
int64_t widened_span_bytes(const AttentionCall& call) {
  return call.machine.float8_cache ? call.panel_block_bytes * call.head_blocks * kSpanTiles : 0;
}
int64_t joined_span_bytes(const AttentionCall& call) {
  return call.products.on_matrix_unit() ? call.panel_block_bytes * call.head_blocks * kSpanTiles : 0;
}

}  // namespace

void AttentionCall::write_outputs(const QueryGroup& group, const PartialSoftmax& softmax) const {
  const float* sinks = attention.sinks != nullptr ? floats_of(*attention.sinks, attention.heads) : nullptr;
  for (int row = 0; row < group.queries.size(); ++row) {
    const PartialSoftmax one = softmax.from_row(row);
    if (sinks != nullptr) {
      const int head = group.kv_head * group.heads + (group.queries.begin + row) % group.heads;
      kernels.add_sink(one, sinks[head] * std::numbers::log2e_v<float>);
    }
    machine.kernels().divide_by_total(one.sums, one.totals, attention.head_size,
                                      group.head_in(output, group.queries.begin + row, attention.head_size));
  }
}

SpanCells locate_cells(const PartCells& part, const QueryGroup& group, const Span& span) {
  SpanCells cells{};
  for (int i = 0; i < count_of(cells) && span.count > 0; ++i) {
    cells[i] = i < span.count ? part.offset(*group.run->entry, span.tiles[i], group.kv_head) : cells[i - 1];
  }
  return cells;
}

int64_t SpanAttention::scratch_floats(const AttentionCall& call) {
  return call.softmax_floats(kMaxProductRows) + packed_query_floats(call) +
         (2 * widened_span_bytes(call) + joined_span_bytes(call)) / kWordBytes;
}

SpanAttention::SpanAttention(const AttentionCall& call, const QueryGroup& group, float* scratch)
    : call_(call),
      group_(group),
      row_tiles_(group.queries.size(), call.products.max_rows),
      reads_codes_(call.machine.float8_cache && group.queries.size() <= kMaxFloat8Rows &&
                   call.products.multiply_float8[0][group.queries.size()] != nullptr),
      read_block_bytes_(reads_codes_ ? call.cached_block_bytes : call.panel_block_bytes),
      tile_softmax_(call.softmax_at(scratch, kMaxProductRows)),
      packed_queries_(reinterpret_cast<std::byte*>(scratch + call.softmax_floats(kMaxProductRows))),
      widened_(packed_queries_ + packed_query_floats(call) * kWordBytes),
      joined_values_(widened_ + 2 * widened_span_bytes(call)) {
  const int size = call.attention.head_size;
  const float factor = call.attention.scale * std::numbers::log2e_v<float>;
  const auto query_at = [&](int row) { return group.head_in(call.queries, group.queries.begin + row, size); };
  for (int tile = 0; tile < row_tiles_.count(); ++tile) {
    call.products.pack_tile(row_tiles_[tile], size, factor, packed_tile(row_tiles_[tile]), query_at);
  }
  for (int row = 0; row < group.queries.size(); ++row) reach_[row] = group.reach_of(group.queries.begin + row);
}

void SpanAttention::fold(const Span& span, const SpanCells& keys, const SpanCells& keys_ahead,
                         const PartialSoftmax& running) {
  span_ = span;
  keys_ahead_ = keys_ahead;
  cached_values_ = locate_cells(call_.cells.values, group_, span);
  keys_ = readable(CellKind::kKey, keys, cached_values_);
  values_.memory = nullptr;
  for (int tile = 0; tile < row_tiles_.count(); ++tile) fold_tile(tile, running);
}

std::byte* SpanAttention::packed_tile(Range rows) const {
  return packed_queries_ + rows.begin * call_.products.row_bytes(call_.head_blocks);
}

// For many rows, 8-bit cells are widened once. The products fetch the codes of the cells `ahead`, and this the scales.
SpanAttention::Panels SpanAttention::readable(CellKind kind, const SpanCells& cells, const SpanCells& ahead) const {
  const std::byte* memory = call_.cells.keys.memory;
  if (!call_.machine.float8_cache) return {memory, cells};
  const int blocks = call_.head_blocks;
  for (int i = 0; i < kSpanTiles; ++i) __builtin_prefetch(memory + ahead[i] + blocks * kFloat8BlockBytes);
  if (reads_codes_) return {memory, cells};
  const int64_t cell_bytes = blocks * call_.panel_block_bytes;
  std::byte* widened = widened_ + (kind == CellKind::kKey ? 0 : widened_span_bytes(call_));
  Panels panels{widened};
  for (int i = 0; i < count_of(cells); ++i) panels.cells[i] = std::min(i, span_.count - 1) * cell_bytes;
  for (int i = 0; i < span_.count; ++i) {
    call_.machine.quantized().widen_cell(memory + cells[i], kind, blocks, widened + panels.cells[i]);
  }
  return panels;
}

// The product's first panel starts at that block of its cells.
void SpanAttention::multiply(CellKind kind, Range rows, const TileProduct& product, int first_head_block) const {
  if (reads_codes_) {
    const int64_t scales_offset = (call_.head_blocks - first_head_block) * kFloat8BlockBytes;
    call_.products.multiply_float8[static_cast<size_t>(kind)][rows.size()](product, scales_offset);
  } else {
    call_.products.multiply[rows.size()](product);
  }
}

// A matrix unit adds cells in pairs, and which cells share a pair changes the bits. This number fixes the pairs: by
// absolute position, or if the query picks blocks, by the place in a list that depends on that query alone.
int SpanAttention::first_block(Range tiles) const { return span_.tiles[0] + tiles.begin; }

// Which other rows share the tile decides only how many masked tokens a row passes over, and those change nothing.
void SpanAttention::fold_tile(int row_tile, const PartialSoftmax& running) {
  const Range rows = row_tiles_[row_tile];
  const Range first = reach_[rows.begin];
  const Range last = reach_[rows.end - 1];
  const bool reached_by_all = last.begin <= span_.tokens().begin && span_.tokens().end <= first.end;
  const Range tiles = reached_by_all ? Range{0, span_.count}
                                     : Range{span_.tokens_before(first.begin) / kTileTokens,
                                             ceil_div(span_.tokens_before(last.end), kTileTokens)};
  if (tiles.empty()) return;
  score(rows, tiles);
  if (call_.attention.softcap > 0) cap_scores(rows, tiles);
  if (!reached_by_all) mask_outside_reach(rows, tiles);
  if (group_.block_tokens % kTileTokens != 0) mask_outside_blocks(rows, tiles);
  tile_softmax_.clear_weights(rows.size());
  call_.products.fold_softmax({.rows = rows.size(),
                               .blocks = tiles.size(),
                               .scores = scores_.data(),
                               .scores_stride = kSpanTokens,
                               .weights = weights_.data(),
                               .maxima = tile_softmax_.maxima,
                               .totals = tile_softmax_.totals,
                               .first_block = first_block(tiles)});
  const bool opens_values = values_.memory == nullptr;
  if (opens_values) values_ = readable(CellKind::kValue, cached_values_, keys_ahead_);
  if (call_.products.on_matrix_unit()) {
    weigh_joined_values(row_tile, tiles, opens_values);
  } else {
    weigh_values(rows, tiles);
  }
  call_.kernels.fold(tile_softmax_, rows.size(), running.from_row(rows.begin));
}

// Reads keys. The first rows also fetch the same tokens' values, two blocks of each cell in turn.
void SpanAttention::score(Range rows, Range tiles) {
  const int blocks = call_.head_blocks;
  const int64_t fetched = call_.cached_block_bytes;
  std::array<int64_t, kMaxHeadBlocks> pieces;
  TileProduct product{.rows = packed_tile(rows),
                      .columns = {.block_stride = read_block_bytes_},
                      .blocks = blocks,
                      .sums_stride = kSpanTokens};
  if (rows.begin == 0 && blocks <= kMaxHeadBlocks) {
    product.prefetch = line_after_line(call_.cells.keys.memory, pieces.data());
    product.prefetch_bytes = fetched;
  }
  for (int cell = tiles.begin, piece = 0; cell < tiles.end; cell += 2) {
    for (int block = 0; block < blocks && product.prefetch_bytes > 0; ++block, ++piece) {
      pieces[block] = cached_values_[piece % kSpanTiles] + piece / kSpanTiles * 2 * fetched;
    }
    product.columns.panels = {keys_.memory + keys_.cells[cell], keys_.memory + keys_.cells[cell + 1]};
    product.sums = &scores_[(cell - tiles.begin) * kTileTokens];
    multiply(CellKind::kKey, rows, product);
  }
}

// The scores are in base 2, so their cap is too.
void SpanAttention::cap_scores(Range rows, Range tiles) {
  const float cap = call_.attention.softcap * std::numbers::log2e_v<float>;
  for (int row = 0; row < rows.size(); ++row) {
    call_.machine.kernels().softcap(&scores_[row * kSpanTokens], tiles.size() * kTileTokens, cap);
  }
}

void SpanAttention::mask_outside_reach(Range rows, Range tiles) {
  const int count = tiles.size() * kTileTokens;
  const auto column_of = [&](int position) {
    return std::clamp(span_.tokens_before(position) - tiles.begin * kTileTokens, 0, count);
  };
  for (int row = rows.begin; row < rows.end; ++row) {
    float* scores = &scores_[(row - rows.begin) * kSpanTokens];
    if (reach_[row].begin > 0) std::fill(scores, scores + column_of(reach_[row].begin), kMaskedScore);
    std::fill(scores + column_of(reach_[row].end), scores + count, kMaskedScore);
  }
}

void SpanAttention::mask_outside_blocks(Range rows, Range tiles) {
  for (int column = 0; column < tiles.size() * kTileTokens; ++column) {
    const int position = span_.tiles[tiles.begin + column / kTileTokens] * kTileTokens + column % kTileTokens;
    if (group_.next_seen(position) == position) continue;
    for (int row = 0; row < rows.size(); ++row) scores_[row * kSpanTokens + column] = kMaskedScore;
  }
}

// Reads values. The last rows also fetch the keys ahead, in the same order.
void SpanAttention::weigh_values(Range rows, Range tiles) {
  const int64_t bytes = read_block_bytes_;
  const int64_t fetched = call_.cached_block_bytes;
  const int blocks = call_.head_blocks;
  TileProduct product{.rows = weights_.data(),
                      .columns = {.block_offsets = &values_.cells[tiles.begin]},
                      .blocks = tiles.size(),
                      .sums_stride = tile_softmax_.stride,
                      .prefetch_bytes = rows.end == group_.queries.size() ? fetched : 0};
  for (int block = 0; block < blocks; block += 2) {
    // An odd last block is taken twice, the second time into the padding of the sums.
    const std::byte* first = values_.memory + block * bytes;
    product.columns.panels = {first, block + 1 < blocks ? first + bytes : first};
    product.sums = tile_softmax_.sums + block * kPanelColumns;
    product.prefetch = line_after_line(call_.cells.keys.memory + block * fetched, keys_ahead_.data());
    multiply(CellKind::kValue, rows, product, block);
  }
}

// A step of a matrix unit takes two cells, which must lie side by side. The first rows that come copy them there, for
// all. The products are too short to hide a fetch, so all rows share that.
void SpanAttention::weigh_joined_values(int row_tile, Range tiles, bool join) {
  const int64_t bytes = call_.panel_block_bytes;
  const int blocks = call_.head_blocks;
  const int pairs = ceil_div(blocks, 2);
  const auto joined = [&](int block, int cell) { return joined_values_ + (block * kSpanTiles + cell) * bytes; };
  for (int pair = 0; pair < pairs; ++pair) {
    // An odd last block is taken twice, the second time into the padding of the sums.
    const int left = 2 * pair;
    const int right = std::min(left + 1, blocks - 1);
    for (int cell = 0; join && cell < span_.count; ++cell) {
      for (int block = left; block <= right; ++block) {
        std::memcpy(joined(block, cell), values_.memory + values_.cells[cell] + block * bytes, bytes);
      }
    }
    fetch_keys_ahead(row_tile * pairs + pair, row_tiles_.count() * pairs);
    call_.products.multiply[row_tiles_[row_tile].size()](
        {.rows = weights_.data(),
         .columns = {{joined(left, tiles.begin), joined(right, tiles.begin)}, bytes},
         .blocks = tiles.size(),
         .sums = tile_softmax_.sums + pair * kTileColumns,
         .sums_stride = tile_softmax_.stride,
         .first_block = first_block(tiles)});
  }
}

// Two cells at a time, which is faster than one.
void SpanAttention::fetch_keys_ahead(int share, int shares) const {
  const int blocks = call_.head_blocks;
  const int64_t bytes = call_.cached_block_bytes;
  const int count = kSpanTiles / 2 * blocks;
  for (int i = count * share / shares; i < count * (share + 1) / shares; ++i) {
    const std::byte* block = call_.cells.keys.memory + i % blocks * bytes;
    const int cell = i / blocks * 2;
    for (int64_t line = 0; line < bytes; line += kLineBytes) {
      __builtin_prefetch(block + keys_ahead_[cell] + line, 0, 2);
      __builtin_prefetch(block + keys_ahead_[cell + 1] + line, 0, 2);
    }
  }
}

}  // namespace estafet::cpu
