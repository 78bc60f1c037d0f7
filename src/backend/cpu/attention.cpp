#include "backend/cpu/attention.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>
#include <vector>

#include "base/error.h"

namespace estafet::cpu {
namespace {

// The softmax takes the context in spans that are aligned to absolute position. Their size is part of the arithmetic.
constexpr int kSpanTiles = 8;
constexpr int kSpanTokens = kSpanTiles * kTileTokens;
constexpr int kMaxTaskQueries = 192;

// Queries that share one pass over one KV head. A run's queries are numbered by token, then by head in the group.
struct QueryGroup {
  const TokenRun* run = nullptr;
  int kv_head = 0;
  Range queries;
};

// Byte offsets of the cells of up to a span of tiles. Entries past the end repeat the last cell.
using SpanCells = std::array<int64_t, kSpanTiles + 1>;

// A span's keys or values where the products can read them.
struct SpanPanels {
  const std::byte* memory = nullptr;
  SpanCells cells;
};

struct AttentionCall {
  const Kernels& kernels;
  const ProductKernels& products;
  const QuantizedKernels* float8;  // null unless the cells have 8 bits
  const Attention& attention;
  LayerCells cells;
  Tensor queries;
  Tensor output;

  int group_size() const { return attention.heads / attention.kv_heads; }
  int head_blocks() const { return ceil_div(attention.head_size, kBlockTerms); }
  int sums_stride() const { return round_up(attention.head_size, kTileColumns); }
  int64_t panel_block_bytes() const { return block_bytes(products.panel_dtype); }
  int64_t cached_block_bytes() const { return float8 != nullptr ? kFloat8BlockBytes : panel_block_bytes(); }
  int64_t sums_floats() const { return int64_t{kMaxTaskQueries} * sums_stride(); }
  int64_t widened_span_bytes() const {
    return float8 != nullptr ? kSpanTiles * head_blocks() * panel_block_bytes() : 0;
  }
  // One thread's weighted values, packed queries, and widened keys and values.
  int64_t scratch_floats() const { return 2 * (sums_floats() + widened_span_bytes() / kWordBytes); }

  Range visible_tokens(const QueryGroup& group, int query) const {
    const int end = group.run->position + query / group_size() + 1;
    return {attention.window > 0 ? std::max(0, end - attention.window) : 0, end};
  }

  Range visible_tiles(const QueryGroup& group) const {
    return {visible_tokens(group, group.queries.begin).begin / kTileTokens,
            ceil_div(visible_tokens(group, group.queries.end - 1).end, kTileTokens)};
  }

  float* head_in(Tensor tensor, const QueryGroup& group, int query) const {
    const int head = group.kv_head * group_size() + query % group_size();
    return tensor.data + (group.run->row + query / group_size()) * tensor.stride + head * attention.head_size;
  }
};

// The first of `tiles`, up to the end of its span.
Range first_span_of(Range tiles) { return {tiles.begin, std::min(tiles.end, round_up(tiles.begin + 1, kSpanTiles))}; }

SpanCells locate(const PartCells& part, const QueryGroup& group, Range tiles) {
  SpanCells cells;
  for (int i = 0; i < count_of(cells); ++i) {
    cells[i] = i < tiles.size() ? part.offset(*group.run->entry, tiles.begin + i, group.kv_head) : cells[i - 1];
  }
  return cells;
}

// The running softmax of one group of queries.
class GroupAttention {
 public:
  GroupAttention(const AttentionCall& call, const QueryGroup& group, float* scratch)
      : call_(call),
        group_(group),
        row_tiles_(group.queries.size(), call.products.max_rows),
        sums_stride_(call.sums_stride()),
        sums_(scratch),
        packed_queries_(reinterpret_cast<std::byte*>(scratch + call.sums_floats())),
        widened_(reinterpret_cast<std::byte*>(scratch + 2 * call.sums_floats())) {}

  // `next` is the group that this thread will probably take next, whose first keys are worth fetching.
  void run(const QueryGroup& next) {
    start();
    Range rest = call_.visible_tiles(group_);
    next_keys_ = locate(call_.cells.keys, group_, first_span_of(rest));
    while (!rest.empty()) {
      span_ = first_span_of(rest);
      rest.begin = span_.end;
      cached_values_ = locate(call_.cells.values, group_, span_);
      keys_ = readable(CellKind::kKey, next_keys_, cached_values_);
      values_.memory = nullptr;
      next_keys_ = rest.empty() ? locate(call_.cells.keys, next, first_span_of(call_.visible_tiles(next)))
                                : locate(call_.cells.keys, group_, first_span_of(rest));
      for (int tile = 0; tile < row_tiles_.count(); ++tile) take_span(row_tiles_[tile]);
    }
    for (int row = 0; row < group_.queries.size(); ++row) {
      call_.kernels.divide_by_total(sums_ + row * sums_stride_, &totals_[row * kMaxLanes], call_.attention.head_size,
                                    call_.head_in(call_.output, group_, group_.queries.begin + row));
    }
  }

 private:
  void start() {
    const int count = group_.queries.size();
    std::fill_n(sums_, count * sums_stride_, 0.0F);
    std::fill_n(totals_.begin(), count * kMaxLanes, 0.0F);
    // Finite, so that a span with nothing visible subtracts no infinity from another.
    std::fill_n(maxima_.begin(), count, std::numeric_limits<float>::lowest());
    const int row_block_bytes = call_.products.row_block_bytes;
    for (int tile = 0; tile < row_tiles_.count(); ++tile) {
      const Range rows = row_tiles_[tile];
      for (int row = rows.begin; row < rows.end; ++row) {
        visible_[row] = call_.visible_tokens(group_, group_.queries.begin + row);
        call_.products.pack_row({.values = call_.head_in(call_.queries, group_, group_.queries.begin + row),
                                 .count = call_.attention.head_size,
                                 .factor = call_.attention.scale * std::numbers::log2e_v<float>,
                                 .packed = packed_tile(rows) + (row - rows.begin) * row_block_bytes,
                                 .block_stride = rows.size() * row_block_bytes});
      }
    }
  }

  std::byte* packed_tile(Range rows) const {
    return packed_queries_ + rows.begin * call_.head_blocks() * call_.products.row_block_bytes;
  }

  // 8-bit cells are widened once for all rows. The products fetch the codes of the cells `ahead`, and this the scales.
  SpanPanels readable(CellKind kind, const SpanCells& cells, const SpanCells& ahead) const {
    const std::byte* memory = call_.cells.keys.memory;
    if (call_.float8 == nullptr) return {memory, cells};
    const int blocks = call_.head_blocks();
    std::byte* widened = widened_ + (kind == CellKind::kKey ? 0 : call_.widened_span_bytes());
    SpanPanels panels{widened};
    for (int i = 0; i < count_of(cells); ++i) {
      __builtin_prefetch(memory + ahead[i] + blocks * kFloat8BlockBytes);
      panels.cells[i] = std::min(i, span_.size() - 1) * blocks * call_.panel_block_bytes();
      if (i < span_.size()) call_.float8->widen_cell(memory + cells[i], kind, blocks, widened + panels.cells[i]);
    }
    return panels;
  }

  // Which other rows share the tile decides only how many masked tokens a row passes over, and those change nothing.
  void take_span(Range rows) {
    const Range tiles{std::max(span_.begin, visible_[rows.begin].begin / kTileTokens),
                      std::min(span_.end, ceil_div(visible_[rows.end - 1].end, kTileTokens))};
    if (tiles.empty()) return;
    score(rows, tiles);
    mask(rows, tiles);
    call_.products.fold_softmax({.rows = rows.size(),
                                 .blocks = tiles.size(),
                                 .scores = scores_.data(),
                                 .scores_stride = kSpanTokens,
                                 .weights = weights_.data(),
                                 .maxima = &maxima_[rows.begin],
                                 .totals = &totals_[rows.begin * kMaxLanes],
                                 .sums = sums_ + rows.begin * sums_stride_,
                                 .sums_stride = sums_stride_});
    if (values_.memory == nullptr) values_ = readable(CellKind::kValue, cached_values_, next_keys_);
    add_values(rows, tiles);
  }

  // Reads keys. The first rows also fetch the same tokens' values.
  void score(Range rows, Range tiles) {
    const std::byte* memory = call_.cells.keys.memory;
    const int64_t bytes = call_.panel_block_bytes();
    const int64_t fetched = call_.cached_block_bytes();
    for (int done = 0; done < tiles.size(); done += 2) {
      const int cell = tiles.begin - span_.begin + done;
      const PanelPair keys{{keys_.memory + keys_.cells[cell], keys_.memory + keys_.cells[cell + 1]}, bytes};
      const PanelPair values{{memory + cached_values_[cell], memory + cached_values_[cell + 1]}, fetched};
      call_.products.multiply[rows.size()]({.rows = packed_tile(rows),
                                            .columns = keys,
                                            .blocks = call_.head_blocks(),
                                            .sums = &scores_[done * kTileTokens],
                                            .sums_stride = kSpanTokens,
                                            .prefetch = values,
                                            .prefetch_bytes = rows.begin == 0 ? fetched : 0});
    }
  }

  void mask(Range rows, Range tiles) {
    constexpr float kMasked = -std::numeric_limits<float>::infinity();
    const int first = tiles.begin * kTileTokens;
    const int count = tiles.size() * kTileTokens;
    for (int row = rows.begin; row < rows.end; ++row) {
      float* scores = &scores_[(row - rows.begin) * kSpanTokens];
      std::fill(scores, scores + std::clamp(visible_[row].begin - first, 0, count), kMasked);
      std::fill(scores + std::clamp(visible_[row].end - first, 0, count), scores + count, kMasked);
    }
  }

  // Reads values. The last rows also fetch the next span's keys, in the order of their addresses.
  void add_values(Range rows, Range tiles) {
    const std::byte* memory = call_.cells.keys.memory;
    const int64_t bytes = call_.panel_block_bytes();
    const int64_t fetched = call_.cached_block_bytes();
    const int blocks = call_.head_blocks();
    const bool fetching = rows.end == group_.queries.size();
    std::array<int64_t, kSpanTiles> ahead{};
    for (int block = 0, key_cell = 0, key_block = 0; block < blocks; block += 2) {
      for (int i = 0; fetching && i < tiles.size(); ++i) {
        ahead[i] = next_keys_[key_cell] + key_block * fetched;
        key_block = key_block + 2 < blocks ? key_block + 2 : 0;
        if (key_block == 0) ++key_cell;
      }
      // An odd last block is taken twice, the second time into the padding of the sums.
      const std::byte* first = values_.memory + block * bytes;
      const PanelPair values{.panels = {first, block + 1 < blocks ? first + bytes : first},
                             .block_offsets = &values_.cells[tiles.begin - span_.begin]};
      call_.products.multiply[rows.size()]({.rows = weights_.data(),
                                            .columns = values,
                                            .blocks = tiles.size(),
                                            .sums = sums_ + rows.begin * sums_stride_ + block * kPanelColumns,
                                            .sums_stride = sums_stride_,
                                            .resume = true,
                                            .prefetch = {{memory, memory + fetched}, 0, ahead.data()},
                                            .prefetch_bytes = fetching ? fetched : 0});
    }
  }

  alignas(kLineBytes) std::array<float, kMaxTileRows * kSpanTokens> scores_;
  std::array<std::byte, sizeof(float) * kMaxTileRows * kSpanTokens> weights_;
  std::array<float, kMaxTaskQueries * kMaxLanes> totals_;
  std::array<float, kMaxTaskQueries> maxima_;
  std::array<Range, kMaxTaskQueries> visible_;
  const AttentionCall& call_;
  const QueryGroup& group_;
  EvenSplit row_tiles_;
  int sums_stride_;
  float* sums_;
  std::byte* packed_queries_;
  std::byte* widened_;
  Range span_;
  SpanPanels keys_;
  SpanPanels values_;  // without memory until the first scores have fetched them
  SpanCells cached_values_;
  SpanCells next_keys_;
};

// Head by head, so that each thread's share of the list has a like mix of long and short groups.
std::vector<QueryGroup> group_queries(const AttentionCall& call, std::span<const TokenRun> runs, int threads) {
  const int per_thread = ceil_div(call.queries.rows * call.attention.heads, threads);
  const int largest = std::clamp(per_thread, 1, kMaxTaskQueries);
  std::vector<QueryGroup> groups;
  for (int head = 0; head < call.attention.kv_heads; ++head) {
    for (const TokenRun& run : runs) {
      const EvenSplit split(run.count * call.group_size(), largest);
      for (int piece = split.count() - 1; piece >= 0; --piece) groups.push_back({&run, head, split[piece]});
    }
  }
  return groups;
}

}  // namespace

void run_attention(Machine& machine, Scratch& scratch, const Attention& attention, LayerCells cells,
                   std::span<const TokenRun> runs, Tensor queries, Tensor output) {
  ESTAFET_CHECK(queries.rows == (runs.empty() ? 0 : runs.back().row + runs.back().count));
  ESTAFET_CHECK(queries.columns == attention.heads * attention.head_size);
  ESTAFET_CHECK(output.rows == queries.rows && output.columns == queries.columns);
  const QuantizedKernels* float8 = machine.float8_cache ? &machine.quantized() : nullptr;
  const ProductKernels& products = machine.products_for(machine.float8_cache ? DType::kBFloat16 : machine.dtype);
  const AttentionCall call{machine.kernels(), products, float8, attention, cells, queries, output};
  const std::vector<QueryGroup> groups = group_queries(call, runs, machine.pool.size());
  auto* memory = scratch.reserve<float>(machine.pool.size() * call.scratch_floats());
  machine.pool.run(count_of(groups), [&](int task, int thread) {
    GroupAttention group(call, groups[task], memory + thread * call.scratch_floats());
    group.run(groups[std::min(task + 1, count_of(groups) - 1)]);
  });
}

}  // namespace estafet::cpu
