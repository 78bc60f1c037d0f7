#pragma once

#include "backend/float8_code.h"
#include "cuda/kernels/common-inl.h"

// Causal attention over paged cells. A query's keys are cut into spans at absolute positions, each span is a softmax
// of its own in steps of kStepKeys, and the spans are folded from left to right. A step or span that a query cannot
// see leaves its sums exactly as they are. So neither the other queries of a tile, nor whether one block or many take
// the spans, changes a bit.
namespace estafet::cuda {

// Finite, so that the difference of two empty peaks is 0 and not NaN.
inline constexpr float kNoPeak = -1e30F;

// The state of one query's softmax, beside its weighted sums.
struct Softmax {
  float peak = kNoPeak;
  float total = 0;
};

// Brings a span's sums and those before it to one peak.
struct Fold {
  float earlier;
  float later;

  ESTAFET_DEVICE Fold(Softmax& whole, Softmax span) {
    const float peak = fmaxf(whole.peak, span.peak);
    earlier = power_of_two(whole.peak - peak);
    later = power_of_two(span.peak - peak);
    whole = {peak, (*this)(whole.total, span.total)};
  }

  ESTAFET_DEVICE float operator()(float whole, float span) const { return fmaf(span, later, whole * earlier); }
};

ESTAFET_DEVICE Global<float> partial_of(const AttentionArguments& arguments, const QueryTile& tile, int piece,
                                        int kv_head, int query) {
  const int64_t row = tile.first_partial + (piece * arguments.kv_heads + kv_head) * tile.queries + query;
  return arguments.partials + row * (arguments.head_size + 2);
}

// Where a query is in the tensors of queries and of results.
struct QueryPlace {
  int row;
  int column;

  ESTAFET_DEVICE QueryPlace(const AttentionArguments& arguments, const QueryTile& tile, int kv_head, int query)
      : row(tile.first_row + (tile.first_query + query) / arguments.group),
        column((kv_head * arguments.group + (tile.first_query + query) % arguments.group) * arguments.head_size) {}
};

// What a query's sums are multiplied by in the end.
ESTAFET_DEVICE float inverse_total(const AttentionArguments& arguments, QueryPlace place, Softmax whole) {
  if (!arguments.sinks) return reciprocal(whole.total);
  const float sink = arguments.sinks[place.column / arguments.head_size] * kLog2E;
  return reciprocal(whole.total + power_of_two(sink - whole.peak));
}

// The cells are the same as on the wire. They serve as matrix operands unpermuted, because the order of the terms and
// columns inside an instruction is free: a lane takes elements 4q to 4q + 3 of each block of a head, and tokens 4q to
// 4q + 3 of each cell, where q = lane % 4. 8-bit cells stay so in shared memory, and a lane widens what it takes.
template <int kTileIndex, bool kFloat8>
class PagedAttention {
  static constexpr AttentionTile kTile = kAttentionTiles[kTileIndex];

 public:
  using Arguments = AttentionArguments;
  static constexpr int kThreads = kTile.warps * kWarpSize;
  static constexpr int kLeastBlocks = 1;

  // The grid is fixed and the count of pieces is read here, so that one graph serves every context length.
  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const QueryTile last = arguments.tiles[arguments.tile_count - 1];
    const int per_piece = arguments.kv_heads * kSlices;
    for (int task = block_index(); task < (last.first_piece + last.pieces) * per_piece; task += block_count()) {
      const QueryTile tile = tile_of(arguments, task / per_piece);
      PagedAttention(arguments, tile, task / per_piece - tile.first_piece, task % per_piece).attend();
      sync_block();  // the next task refills the stages
    }
  }

 private:
  static constexpr int kSlices = kTile.slices();
  static constexpr int kKeyBlocks = kTile.head_size / kCellBlockElements;
  static constexpr int kHeldBlocks = kKeyBlocks - kTile.shared_query_blocks();  // of queries, in registers
  static constexpr int kValueBlocks = kTile.slice() / kCellBlockElements;
  static constexpr int kStages = kTile.stages();
  static constexpr int kStageBytes = kTile.stage_bytes(kFloat8);
  static constexpr int kBlockBytes = kFloat8 ? kCellBlockBytes / 2 : kCellBlockBytes;
  static constexpr int kScaleBytes = kFloat8 ? kCellScaleBytes : 0;
  static constexpr int kStepCells = kStepKeys / kCellTokens;
  static constexpr int kSpanSteps = kSpanKeys / kStepKeys;
  static constexpr int kSpanCells = kSpanKeys / kCellTokens;
  static constexpr int kCellPairBytes = kStageBytes / kStepCells;  // a cell of keys, then one of values
  static_assert(kTile.shared_bytes(kFloat8) <= kMostSharedBytes);

  struct alignas(8) WordPair {
    uint32_t even;
    uint32_t odd;
  };

  struct alignas(16) QueryBlock {
    uint32_t words[4];
  };

  // [block or cell][even or odd columns][as multiply_add's sums]
  template <int kBlocks>
  using Sums = float[kBlocks][2][4];

  static ESTAFET_DEVICE QueryTile tile_of(const Arguments& arguments, int piece) {
    int low = 0;
    for (int high = arguments.tile_count - 1; low < high;) {
      const int middle = (low + high + 1) / 2;
      if (arguments.tiles[middle].first_piece <= piece) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    return arguments.tiles[low];
  }

  // Four neighbouring lanes read lines that are 128 bytes apart, and so in the same banks. This shifts each to its own.
  static ESTAFET_DEVICE int swizzled(int offset) { return offset ^ (offset % kBlockBytes / 128 * 32); }

  // What a lane adds to its codes: for [terms 4q and 4q + 1, or the next two][the even or the odd column].
  struct Scales {
    WordPair first{};
    WordPair second{};
  };

  // A key's tokens are columns.
  static ESTAFET_DEVICE Scales key_scales(const std::byte* cell) {
    if constexpr (!kFloat8) return {};
    const WordPair own =
        reinterpret_cast<const WordPair*>(cell + kKeyBlocks * kBlockBytes)[lane_index() / kLanesPerRow];
    return {own, own};
  }

  // A value's tokens are terms.
  static ESTAFET_DEVICE Scales value_scales(const std::byte* cell) {
    if constexpr (!kFloat8) return {};
    const auto* own =
        reinterpret_cast<const WordPair*>(cell + kValueBlocks * kBlockBytes) + lane_index() % kLanesPerRow * 2;
    const auto joined = [](WordPair tokens) {
      const uint32_t word = (tokens.even & 0xffffU) | (tokens.odd & 0xffff0000U);
      return WordPair{word, word};
    };
    return {joined(own[0]), joined(own[1])};
  }

  // Multiplies by one block of a cell, of keys or of values alike.
  static ESTAFET_DEVICE void multiply_block(float (&sums)[2][4], const uint32_t (&a)[4], const std::byte* block,
                                            const Scales& scales) {
    const int offset = lane_index() % kLanesPerRow * (kBlockBytes / kLanesPerRow) + lane_index() / kLanesPerRow * 8;
    const WordPair first = *reinterpret_cast<const WordPair*>(block + swizzled(offset));
    if constexpr (kFloat8) {
      multiply_add(sums[0], a, widen_float8_pair(first.even, scales.first.even),
                   widen_float8_pair(first.even >> 8U, scales.second.even));
      multiply_add(sums[1], a, widen_float8_pair(first.odd, scales.first.odd),
                   widen_float8_pair(first.odd >> 8U, scales.second.odd));
    } else {
      const WordPair second = *reinterpret_cast<const WordPair*>(block + swizzled(offset + 64));
      multiply_add(sums[0], a, first.even, second.even);
      multiply_add(sums[1], a, first.odd, second.odd);
    }
  }

  // The i-th of a lane's four neighbouring columns, in the upper (0) or lower (1) of its rows.
  static ESTAFET_DEVICE float& at(float (&sums)[2][4], int half, int i) { return sums[i % 2][2 * half + i / 2]; }

  ESTAFET_DEVICE PagedAttention(const Arguments& arguments, const QueryTile& tile, int piece, int head_slice)
      : arguments_(arguments),
        tile_(tile),
        piece_(piece),
        kv_head_(head_slice / kSlices),
        first_block_(head_slice % kSlices * kValueBlocks),
        first_key_(first_seen(position_of(0))),
        last_key_(last_seen(position_of(tile.queries - 1))) {
    if (tile.pieces == 1) return;
    const int span_begin = (first_key_ / kSpanKeys + piece) * kSpanKeys;
    first_key_ = greater(first_key_, span_begin);
    last_key_ = lesser(last_key_, span_begin + kSpanKeys - 1);
  }

  ESTAFET_DEVICE int query_of(int half) const {
    return warp_index() * kMmaRows + half * (kMmaRows / 2) + lane_index() / kLanesPerRow;
  }

  ESTAFET_DEVICE int position_of(int query) const {
    return tile_.position + (tile_.first_query + lesser(query, tile_.queries - 1)) / arguments_.group;
  }

  ESTAFET_DEVICE int first_seen(int position) const {
    return first_seen_from(position, tile_, arguments_.window, arguments_.chunked);
  }

  ESTAFET_DEVICE int last_seen(int position) const { return greater(position, tile_.last_seen); }

  ESTAFET_DEVICE void attend() const {
    const int first_step = first_key_ / kStepKeys;
    const int last_step = last_key_ / kStepKeys;
    find_cells(first_step / kSpanSteps);
    find_cells(first_step / kSpanSteps + 1);
    sync_block();
    for (int step = first_step; step < first_step + kStages - 1; ++step) start_stage(step);
    QueryBlock queries[kHeldBlocks];
    load_queries(queries);
    const int positions[2] = {position_of(query_of(0)), position_of(query_of(1))};
    const bool has_queries = warp_index() * kMmaRows < tile_.queries;
    const int warp_last_step = has_queries ? last_seen(position_of((warp_index() + 1) * kMmaRows - 1)) / kStepKeys : -1;

    Softmax whole[2];
    Sums<kValueBlocks> whole_sums = {};
    for (int step = first_step; step <= last_step;) {
      if (step > first_step) find_cells(step / kSpanSteps + 1);
      Softmax span[2];
      Sums<kValueBlocks> span_sums = {};
      do {
        wait_for_copies<kStages - 2>();
        sync_block();
        start_stage(step + kStages - 1);
        if (step <= warp_last_step) add_step(step, queries, positions, span, span_sums);
        ++step;
      } while (step <= last_step && step % kSpanSteps != 0);
      ESTAFET_UNROLL
      for (int half = 0; half < 2; ++half) {
        const Fold fold(whole[half], {span[half].peak, sum_of_lanes<kLanesPerRow>(span[half].total)});
        ESTAFET_UNROLL
        for (int i = 0; i < 4 * kValueBlocks; ++i) {
          float& sum = at(whole_sums[i / 4], half, i % 4);
          sum = fold(sum, at(span_sums[i / 4], half, i % 4));
        }
      }
    }
    write_results(whole, whole_sums);
  }

  static ESTAFET_DEVICE Global<const std::byte>& address_of(unsigned row, int is_value) {
    auto* addresses = reinterpret_cast<Global<const std::byte>*>(shared_memory() + kStages * kStageBytes);
    return addresses[row % (2 * kSpanCells) * 2 + is_value];
  }

  // One warp walks the page table for a whole span ahead, which keeps its divisions and loads out of the steps. A cell
  // that no query sees may have no page.
  ESTAFET_DEVICE void find_cells(int span) const {
    static_assert(2 * kSpanCells <= kWarpSize && kStages <= kSpanSteps);
    if (thread_index() >= 2 * kSpanCells) return;
    const int row = span * kSpanCells + thread_index() / 2;
    const CellGrid& grid = thread_index() % 2 == 0 ? arguments_.keys : arguments_.values;
    const bool seen = row >= first_key_ / kCellTokens && row <= last_key_ / kCellTokens;
    address_of(row, thread_index() % 2) =
        seen ? cell_of(grid, grid.tables[tile_.entry], row, kv_head_) : Global<std::byte>{};
  }

  // A cell that is missing, or shorter than the padded head, is filled with zeros. Stale bytes might be NaN, which a
  // weight of 0 would not cancel.
  template <int kBlocks>
  ESTAFET_DEVICE void copy_cell(Global<const std::byte> cell, int first_block, std::byte* destination) const {
    constexpr int kBytes = kBlocks * kBlockBytes;
    const int own = thread_index() * kCopyBytes;
    const int code_bytes = arguments_.keys.cell_bytes - kScaleBytes;
    const int first_byte = first_block * kBlockBytes + own;
    const int bytes = cell ? code_bytes - first_byte : 0;
    const Global<const std::byte> start = cell ? cell : arguments_.keys.base;
    if (kFloat8 && own < kScaleBytes) {
      copy_async(destination + kBytes + own, start + code_bytes + own, cell ? kCopyBytes : 0);
    }
    ESTAFET_UNROLL
    for (int offset = 0; offset < kBytes; offset += kThreads * kCopyBytes) {
      if (kThreads * kCopyBytes > kBytes && own >= kBytes) return;
      copy_async(destination + swizzled(own) + offset, start + first_byte + offset, offset < bytes ? kCopyBytes : 0);
    }
  }

  static ESTAFET_DEVICE std::byte* keys_of(int step, int cell) {
    return shared_memory() + static_cast<unsigned>(step) % kStages * kStageBytes + cell * kCellPairBytes;
  }

  static ESTAFET_DEVICE std::byte* values_of(int step, int cell) {
    return keys_of(step, cell) + kKeyBlocks * kBlockBytes + kScaleBytes;
  }

  ESTAFET_DEVICE void start_stage(int step) const {
    if (step <= last_key_ / kStepKeys) {
      ESTAFET_UNROLL
      for (int cell = 0; cell < kStepCells; ++cell) {
        copy_cell<kKeyBlocks>(address_of(step * kStepCells + cell, 0), 0, keys_of(step, cell));
        copy_cell<kValueBlocks>(address_of(step * kStepCells + cell, 1), first_block_, values_of(step, cell));
      }
    }
    commit_copies();
  }

  // This thread's own.
  static ESTAFET_DEVICE QueryBlock& shared_queries(int block) {
    auto* blocks =
        reinterpret_cast<QueryBlock*>(shared_memory() + kStages * kStageBytes + AttentionTile::kAddressBytes);
    return blocks[(block - kHeldBlocks) * kThreads + thread_index()];
  }

  ESTAFET_DEVICE void load_queries(QueryBlock (&queries)[kHeldBlocks]) const {
    ESTAFET_UNROLL
    for (int half = 0; half < 2; ++half) {
      const QueryPlace place(arguments_, tile_, kv_head_, query_of(half));
      const Global<float> head =
          arguments_.queries.data.template as<float>() + int64_t{place.row} * arguments_.queries.stride + place.column;
      const int size = query_of(half) < tile_.queries ? arguments_.head_size : 0;
      ESTAFET_UNROLL
      for (int pair = 0; pair < 2 * kKeyBlocks; ++pair) {
        const int element = pair / 2 * kCellBlockElements + 4 * (lane_index() % kLanesPerRow) + pair % 2 * 2;
        QueryBlock& block = pair / 2 < kHeldBlocks ? queries[pair / 2] : shared_queries(pair / 2);
        block.words[2 * (pair % 2) + half] = element < size ? pack_bfloat16(head[element], head[element + 1]) : 0;
      }
    }
  }

  ESTAFET_DEVICE void mask(int step, const int (&positions)[2], Sums<kStepCells>& scores) const {
    ESTAFET_UNROLL
    for (int half = 0; half < 2; ++half) {
      ESTAFET_UNROLL
      for (int i = 0; i < 4 * kStepCells; ++i) {
        const int key = step * kStepKeys + i / 4 * kCellTokens + 4 * (lane_index() % kLanesPerRow) + i % 4;
        const bool hidden = key < first_seen(positions[half]) || key > last_seen(positions[half]);
        if (hidden) at(scores[i / 4], half, i % 4) = kMinusInfinity;
      }
    }
  }

  ESTAFET_DEVICE void scale(Sums<kStepCells>& scores) const {
    const auto each = [&](const auto& scaled) {
      ESTAFET_UNROLL
      for (int i = 0; i < 8 * kStepCells; ++i) {
        scores[i / 8][i / 4 % 2][i % 4] = scaled(scores[i / 8][i / 4 % 2][i % 4]);
      }
    };
    if (arguments_.cap == 0) {
      each([&](float score) { return score * arguments_.scale; });
    } else {
      each([&](float score) {
        return arguments_.cap * (1 - 2 * reciprocal(1 + power_of_two(score * arguments_.scale)));
      });
    }
  }

  // A span's total is still in four parts, one in each lane of a row.
  ESTAFET_DEVICE void add_step(int step, const QueryBlock (&queries)[kHeldBlocks], const int (&positions)[2],
                               Softmax (&span)[2], Sums<kValueBlocks>& sums) const {
    Sums<kStepCells> scores = {};
    const Scales scales[kStepCells] = {key_scales(keys_of(step, 0)), key_scales(keys_of(step, 1))};
    ESTAFET_UNROLL
    for (int block = 0; block < kKeyBlocks; ++block) {
      const QueryBlock own = block < kHeldBlocks ? queries[block] : shared_queries(block);
      ESTAFET_UNROLL
      for (int cell = 0; cell < kStepCells; ++cell) {
        multiply_block(scores[cell], own.words, keys_of(step, cell) + block * kBlockBytes, scales[cell]);
      }
    }
    scale(scores);
    if (step * kStepKeys < first_seen(positions[1]) || (step + 1) * kStepKeys > positions[0]) {
      mask(step, positions, scores);
    }
    ESTAFET_UNROLL
    for (int half = 0; half < 2; ++half) {
      float peak = span[half].peak;
      ESTAFET_UNROLL
      for (int i = 0; i < 4 * kStepCells; ++i) peak = fmaxf(peak, at(scores[i / 4], half, i % 4));
      peak = largest_of_lanes<kLanesPerRow>(peak);
      const float shrink = power_of_two(span[half].peak - peak);
      span[half] = {peak, span[half].total * shrink};
      ESTAFET_UNROLL
      for (int i = 0; i < 4 * kStepCells; ++i) {
        float& score = at(scores[i / 4], half, i % 4);
        score = power_of_two(score - peak);
        span[half].total += score;
      }
      ESTAFET_UNROLL
      for (int i = 0; i < 4 * kValueBlocks; ++i) at(sums[i / 4], half, i % 4) *= shrink;
    }
    ESTAFET_UNROLL
    for (int cell = 0; cell < kStepCells; ++cell) {
      uint32_t weights[4];
      ESTAFET_UNROLL
      for (int i = 0; i < 4; ++i) {
        weights[i] = pack_bfloat16(at(scores[cell], i % 2, i / 2 * 2), at(scores[cell], i % 2, i / 2 * 2 + 1));
      }
      const Scales of_values = value_scales(values_of(step, cell));
      ESTAFET_UNROLL
      for (int block = 0; block < kValueBlocks; ++block) {
        multiply_block(sums[block], weights, values_of(step, cell) + block * kBlockBytes, of_values);
      }
    }
  }

  ESTAFET_DEVICE void write_results(const Softmax (&whole)[2], Sums<kValueBlocks>& sums) const {
    const int size = arguments_.head_size;
    ESTAFET_UNROLL
    for (int half = 0; half < 2; ++half) {
      if (query_of(half) >= tile_.queries) continue;
      const QueryPlace place(arguments_, tile_, kv_head_, query_of(half));
      const Global<float> partial = partial_of(arguments_, tile_, piece_, kv_head_, query_of(half));
      const float factor = inverse_total(arguments_, place, whole[half]);
      ESTAFET_UNROLL
      for (int i = 0; i < 4 * kValueBlocks; ++i) {
        const int element = (first_block_ + i / 4) * kCellBlockElements + 4 * (lane_index() % kLanesPerRow) + i % 4;
        if (element >= size) continue;
        if (tile_.pieces == 1) {
          store(arguments_.output, place.row, place.column + element, at(sums[i / 4], half, i % 4) * factor);
        } else {
          partial[element] = at(sums[i / 4], half, i % 4);
        }
      }
      if (tile_.pieces > 1 && first_block_ == 0 && lane_index() % kLanesPerRow == 0) {
        partial[size] = whole[half].peak;
        partial[size + 1] = whole[half].total;
      }
    }
  }

  const Arguments& arguments_;
  QueryTile tile_;
  int piece_;
  int kv_head_;
  int first_block_;  // of this block's slice of the values
  int first_key_;
  int last_key_;
};

// Folds the partial results of the tiles that have several pieces. A block for each query of each KV head.
struct FoldSpans {
  using Arguments = AttentionArguments;
  static constexpr int kThreads = 128;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    constexpr int kBatch = 8;  // pieces whose loads are in flight
    const int query = block_index() % arguments.most_queries;
    const int kv_head = block_index() / arguments.most_queries % arguments.kv_heads;
    const QueryTile tile = arguments.tiles[block_index() / arguments.most_queries / arguments.kv_heads];
    if (tile.pieces == 1 || query >= tile.queries) return;
    const QueryPlace place(arguments, tile, kv_head, query);
    for (int element = thread_index(); element < arguments.head_size; element += kThreads) {
      Softmax whole;
      float sum = 0;
      for (int first = 0; first < tile.pieces; first += kBatch) {
        Softmax spans[kBatch];
        float span_sums[kBatch] = {};
        ESTAFET_UNROLL
        for (int i = 0; i < kBatch; ++i) {
          if (first + i >= tile.pieces) continue;
          const Global<float> partial = partial_of(arguments, tile, first + i, kv_head, query);
          spans[i] = {partial[arguments.head_size], partial[arguments.head_size + 1]};
          span_sums[i] = partial[element];
        }
        ESTAFET_UNROLL
        for (int i = 0; i < kBatch; ++i) sum = Fold(whole, spans[i])(sum, span_sums[i]);
      }
      store(arguments.output, place.row, place.column + element, sum * inverse_total(arguments, place, whole));
    }
  }
};

}  // namespace estafet::cuda
