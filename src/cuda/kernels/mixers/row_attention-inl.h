#pragma once

#include "cuda/kernels/attention-inl.h"
#include "cuda/kernels/mixers/row_stages-inl.h"

// Attention over lists of single rows: latents, or the tokens of the blocks that an indexer picked. As in dense
// attention, each span is a softmax of its own and the spans are folded from left to right, so neither the other
// queries of a tile, nor whether one block or many take the spans, changes a bit.
namespace estafet::cuda {

// One query of a tile, and where its results go.
class RowQuery {
 public:
  ESTAFET_DEVICE RowQuery(const RowAttentionArguments& arguments, const RowTile& tile, int kv_head, int query)
      : arguments_(arguments),
        row_(tile.first_row + (tile.first_query + query) / arguments.group),
        head_(kv_head * arguments.group + (tile.first_query + query) % arguments.group),
        first_partial_(tile.first_partial + kv_head * tile.queries + query),
        partials_per_piece_(arguments.kv_heads * tile.queries) {}

  // Each is a matrix of one row.
  ESTAFET_DEVICE Matrix input() const { return head_of(arguments_.queries, arguments_.key_size); }
  ESTAFET_DEVICE Matrix output() const { return head_of(arguments_.output, arguments_.value_size); }

  ESTAFET_DEVICE Global<float> partial(int piece) const {
    return arguments_.partials + int64_t{first_partial_ + piece * partials_per_piece_} * (arguments_.value_size + 2);
  }

  // A query without a sink has one with the lowest score: it vanishes beside any row, and keeps the total from 0 if
  // there are none.
  ESTAFET_DEVICE Softmax sink() const { return {arguments_.sinks ? arguments_.sinks[head_] * kLog2E : kNoPeak, 1}; }

 private:
  ESTAFET_DEVICE Matrix head_of(const Matrix& matrix, int size) const {
    const int64_t first = int64_t{row_} * matrix.stride + head_ * size;
    return {matrix.data + first * (matrix.is_bfloat16 ? 2 : 4), 0, matrix.is_bfloat16};
  }

  const RowAttentionArguments& arguments_;
  int row_;
  int head_;
  int first_partial_;
  int partials_per_piece_;
};

// Whether a sum is -0 or +0 can depend on the unseen spans that it passed over, and so on the batch. Adding 0 makes it
// +0 always.
ESTAFET_DEVICE float scaled_sum(float sum, float factor) { return fmaf(sum, factor, 0); }

// A row is too wide for one warp's registers, so a team of four shares its queries. Each multiplies every fourth block
// of the keys, all add up the four parts of the scores in one order, and each makes every fourth block of the result.
template <int kTileIndex>
class RowAttention {
  static constexpr RowAttentionTile kTile = kRowAttentionTiles[kTileIndex];

 public:
  using Arguments = RowAttentionArguments;
  static constexpr int kThreads = kTile.threads();
  static constexpr int kLeastBlocks = kTile.most_value_size() <= 128 ? 3 : 1;

  // The grid is fixed and the count of pieces is read here, so that one graph serves every context length.
  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const RowTile last = arguments.tiles[arguments.tile_count - 1];
    const int heads = arguments.kv_heads;
    for (int task = block_index(); task < (last.first_piece + last.pieces) * heads; task += block_count()) {
      const RowTile& tile = tile_with_piece(arguments.tiles, arguments.tile_count, task / heads);
      RowAttention(arguments, tile, task % heads).attend(task / heads - tile.first_piece);
    }
  }

 private:
  using Stages = RowStages<kTileIndex>;

  static constexpr int kTeam = RowAttentionTile::kTeamWarps;
  static constexpr int kKeyBlocks = kTile.most_key_size() / kMmaDepth / kTeam;
  static constexpr int kValueBlocks = kTile.most_value_size() / kMmaDepth / kTeam;
  static constexpr int kKeyFragments = kStepKeys / kMmaColumns;
  static constexpr int kRingSteps = kSpanKeys / kStepKeys;
  static constexpr int kBlockBytes = 2 * kMmaDepth;
  static constexpr bool kTiled = !kTile.is_plain();

  struct alignas(16) Fragment {
    float sums[4];
  };

  struct alignas(16) QueryFragment {
    uint32_t words[4];
  };

  using Queries = QueryFragment[kKeyBlocks];
  using Scores = Fragment[kKeyFragments];
  using Sums = Fragment[2 * kValueBlocks];

  // Of the upper (0) and lower (1) of a lane's two queries.
  struct Span {
    Softmax softmax[2];
    Sums sums;
  };

  // Besides the scores, it has what the registers have no room for.
  struct WarpMemory {
    Fragment scores[kKeyFragments][kWarpSize];
    QueryFragment last_queries[kWarpSize];  // where keys are wider than values
    Softmax whole[kMmaRows];                // of the spans so far
  };
  static_assert(sizeof(WarpMemory) == RowAttentionTile::kWarpBytes && kKeyBlocks <= kValueBlocks + 1);

  static ESTAFET_DEVICE WarpMemory& memory_of(int warp) {
    return reinterpret_cast<WarpMemory*>(shared_memory() + RowAttentionTile::kAddresses * sizeof(void*))[warp];
  }

  // The lanes of a row all write the same value.
  static ESTAFET_DEVICE Softmax& whole_softmax(int half) {
    return memory_of(warp_index()).whole[half * (kMmaRows / 2) + lane_index() / kLanesPerRow];
  }

  ESTAFET_DEVICE RowAttention(const Arguments& arguments, const RowTile& tile, int kv_head)
      : arguments_(arguments), tile_(tile), kv_head_(kv_head), stages_(arguments) {}

  static ESTAFET_DEVICE int block_of(int own) { return own * kTeam + warp_index() % kTeam; }
  static ESTAFET_DEVICE int first_query() { return warp_index() / kTeam * kMmaRows; }
  static ESTAFET_DEVICE int query_of(int half) {
    return first_query() + half * (kMmaRows / 2) + lane_index() / kLanesPerRow;
  }
  // Of the i-th value of a query in a row of fragments.
  static ESTAFET_DEVICE int column_of(int i) { return i / 2 * kMmaColumns + 2 * (lane_index() % kLanesPerRow) + i % 2; }
  static ESTAFET_DEVICE float& at(Fragment* fragments, int half, int i) {
    return fragments[i / 2].sums[2 * half + i % 2];
  }

  ESTAFET_DEVICE RowQuery query_at(int half) const {
    return {arguments_, tile_, kv_head_, lesser(query_of(half), tile_.queries - 1)};
  }

  // A lane's i-th element of a head, counted from its first.
  static ESTAFET_DEVICE int offset_of(int i) { return i / 4 * kTeam * kMmaDepth + i % 4 / 2 * kMmaColumns + i % 2; }
  static ESTAFET_DEVICE int first_element() { return block_of(0) * kMmaDepth + column_of(0); }
  // What is left of a head from the lane's first element on. A query that does not exist has none.
  ESTAFET_DEVICE int elements_left(int half, int size) const {
    return query_of(half) < tile_.queries ? size - first_element() : 0;
  }

  ESTAFET_DEVICE int token_of(int query) const {
    return (tile_.first_query + lesser(query, tile_.queries - 1)) / arguments_.group;
  }

  ESTAFET_DEVICE void attend(int piece) const {
    Queries queries;
    if (arguments_.queries.is_bfloat16) {
      load_queries<uint16_t>(queries);
    } else {
      load_queries<float>(queries);
    }
    if constexpr (kKeyBlocks > kValueBlocks) memory_of(warp_index()).last_queries[lane_index()] = queries[kValueBlocks];
    sync_warp();  // the other lanes have written the last task's results
    for (int half = 0; half < 2; ++half) whole_softmax(half) = tile_.pieces > 1 ? Softmax{} : query_at(half).sink();
    Sums whole = {};
    int later = piece;  // spans
    for (int index = 0; index < arguments_.list_count; ++index) {
      const RowList& list = arguments_.lists[index];
      Places places = list.form.places_of(tile_, arguments_.group);
      if (tile_.pieces > 1) {
        const int span = places.first_span() + later;
        const bool is_here = later >= 0 && later < places.spans();
        later -= places.spans();
        if (!is_here) continue;
        places = {greater(places.begin, RowSpans::first_place(span)),
                  lesser(places.end, RowSpans::first_place(span + 1))};
      }
      if (places.begin < places.end) attend_list(list, places, queries, whole);
    }
    write_results(piece, whole);
  }

  ESTAFET_DEVICE void attend_list(const RowList& list, Places places, const Queries& queries, Sums& whole) const {
    const int first_step = places.begin / kStepKeys;
    const int last_step = (places.end - 1) / kStepKeys;
    find_rows(list, places, first_step / kRingSteps);
    find_rows(list, places, first_step / kRingSteps + 1);
    sync_block();
    stages_.start(first_step);
    const Places seen_by_all{list.form.places_at(tile_, token_of(tile_.queries)).begin,
                             list.form.columns > 0 ? 0 : list.form.places_at(tile_, token_of(0)).end};
    const bool has_queries = first_query() < tile_.queries;
    for (int step = first_step; step <= last_step;) {
      const int end_step = RowSpans::first_place(RowSpans::span_of(step * kStepKeys) + 1) / kStepKeys;
      Span span{};
      for (; step < lesser(end_step, last_step + 1); ++step) {
        wait_for_copies<0>();
        sync_block();
        if (step < last_step) stages_.start(step + 1);
        if (step > first_step && step % kRingSteps == 0) find_rows(list, places, step / kRingSteps + 1);
        const std::byte* rows = stages_.finish(step);
        if (has_queries) multiply_keys(rows, queries);
        sync_block();
        if (!has_queries) continue;
        Scores scores;
        gather_scores(scores);
        if (step * kStepKeys < seen_by_all.begin || (step + 1) * kStepKeys > seen_by_all.end) mask(list, step, scores);
        add_step(rows, scores, span);
      }
      fold(span, whole);
    }
    sync_block();  // the next list refills the stages
  }

  // The block walks the selection and the page table a span ahead, which keeps their loads out of the steps.
  ESTAFET_DEVICE void find_rows(const RowList& list, Places places, int ring_span) const {
    for (int place = ring_span * kSpanKeys + thread_index(); place < (ring_span + 1) * kSpanKeys; place += kThreads) {
      const int row = place >= places.begin && place < places.end ? row_at(list, place) : -1;
      Stages::address_of(place) =
          row >= 0 ? vector_of(list.cells, kTiled, tile_.entry, row, kv_head_) : Global<const uint32_t>{};
    }
  }

  // Negative for an empty place. A tile with a selection has one token.
  ESTAFET_DEVICE int row_at(const RowList& list, int place) const {
    const RowListForm& form = list.form;
    if (form.columns == 0) return place;
    const int position = tile_.position + token_of(0);
    const int rows = form.rows_at(position);
    const int selected = form.selected_at(position);
    if (place >= selected) return rows - rows % form.group_size + place - selected;
    const int64_t first =
        (tile_.first_row + token_of(0)) * list.selection_stride + form.list_per_head * kv_head_ * form.columns;
    const int row = list.selection[first + place / form.group_size] * form.group_size + place % form.group_size;
    return row >= tile_.first_row_seen(token_of(0)) && row < rows ? row : -1;
  }

  // Without a branch, so that all of the loads are in flight together.
  template <typename Element>
  ESTAFET_DEVICE void load_queries(Queries& queries) const {
    ESTAFET_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Global<const Element> head = query_at(half).input().data.template as<const Element>() + first_element();
      const int left = elements_left(half, arguments_.key_size);
      const auto element = [&](int offset) -> Element { return offset < left ? head[offset] : 0; };
      ESTAFET_UNROLL
      for (int i = 0; i < 2 * kKeyBlocks; ++i) {
        const int first = offset_of(2 * i);
        if constexpr (sizeof(Element) == sizeof(float)) {
          queries[i / 2].words[2 * (i % 2) + half] = pack_bfloat16(element(first), element(first + 1));
        } else {
          queries[i / 2].words[2 * (i % 2) + half] = element(first) | uint32_t{element(first + 1)} << 16U;
        }
      }
    }
  }

  // Calls use(i) for each of the warp's blocks below `blocks`. Rows of the usual sizes take no branch between them,
  // which would keep the next load from starting.
  template <int kMost, typename Use>
  static ESTAFET_DEVICE void for_each_block(int blocks, const Use& use) {
    constexpr int kUsual = kValueBlocks;
    if (blocks >= kUsual * kTeam) {
      ESTAFET_UNROLL
      for (int i = 0; i < kMost; ++i) {
        if (i < kUsual || block_of(i) < blocks) use(i);
      }
      return;
    }
    ESTAFET_UNROLL
    for (int i = 0; i < kUsual; ++i) {
      if (block_of(i) < blocks) use(i);
    }
  }

  static ESTAFET_DEVICE Fragment& part_of_scores(int warp, int fragment) {
    return memory_of(warp).scores[fragment][lane_index()];
  }

  ESTAFET_DEVICE void multiply_keys(const std::byte* rows, const Queries& queries) const {
    const int lane = lane_index();
    const std::byte* own = rows + (lane / 16 * 8 + lane % 8) * stages_.pitch() + lane / 8 % 2 * kCopyBytes;
    Scores scores = {};
    for_each_block<kKeyBlocks>(stages_.blocks(), [&](int i) {
      const QueryFragment query = i < kValueBlocks ? queries[i] : memory_of(warp_index()).last_queries[lane];
      ESTAFET_UNROLL
      for (int pair = 0; pair < kKeyFragments; pair += 2) {
        uint32_t keys[4];
        load_matrices(keys, own + pair * kMmaColumns * stages_.pitch() + block_of(i) * kBlockBytes);
        multiply_add(scores[pair].sums, query.words, keys[0], keys[1]);
        multiply_add(scores[pair + 1].sums, query.words, keys[2], keys[3]);
      }
    });
    ESTAFET_UNROLL
    for (int i = 0; i < kKeyFragments; ++i) part_of_scores(warp_index(), i) = scores[i];
  }

  ESTAFET_DEVICE void gather_scores(Scores& scores) const {
    ESTAFET_UNROLL
    for (int i = 0; i < kKeyFragments; ++i) {
      scores[i] = part_of_scores(warp_index() / kTeam * kTeam, i);
      ESTAFET_UNROLL
      for (int warp = 1; warp < kTeam; ++warp) {
        const Fragment part = part_of_scores(warp_index() / kTeam * kTeam + warp, i);
        ESTAFET_UNROLL
        for (int j = 0; j < 4; ++j) scores[i].sums[j] += part.sums[j];
      }
      ESTAFET_UNROLL
      for (float& score : scores[i].sums) score *= arguments_.scale;
    }
  }

  // The queries of a selection are of one token, which sees every place that is not empty.
  ESTAFET_DEVICE void mask(const RowList& list, int step, Scores& scores) const {
    if (list.form.columns > 0) {
      ESTAFET_UNROLL
      for (int i = 0; i < 2 * kKeyFragments; ++i) {
        if (!Stages::address_of(step * kStepKeys + column_of(i))) at(scores, 0, i) = at(scores, 1, i) = kMinusInfinity;
      }
      return;
    }
    ESTAFET_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Places seen = list.form.places_at(tile_, token_of(query_of(half)));
      ESTAFET_UNROLL
      for (int i = 0; i < 2 * kKeyFragments; ++i) {
        const int place = step * kStepKeys + column_of(i);
        if (place < seen.begin || place >= seen.end) at(scores, half, i) = kMinusInfinity;
      }
    }
  }

  // A span's total is still in four parts, one in each lane of a row.
  ESTAFET_DEVICE void add_step(const std::byte* rows, Scores& scores, Span& span) const {
    ESTAFET_UNROLL
    for (int half = 0; half < 2; ++half) {
      Softmax& softmax = span.softmax[half];
      float peak = softmax.peak;
      ESTAFET_UNROLL
      for (int i = 0; i < 2 * kKeyFragments; ++i) peak = fmaxf(peak, at(scores, half, i));
      peak = largest_of_lanes<kLanesPerRow>(peak);
      const float shrink = power_of_two(softmax.peak - peak);
      softmax = {peak, softmax.total * shrink};
      ESTAFET_UNROLL
      for (int i = 0; i < 2 * kKeyFragments; ++i) {
        at(scores, half, i) = power_of_two(at(scores, half, i) - peak);
        softmax.total += at(scores, half, i);
      }
      ESTAFET_UNROLL
      for (int i = 0; i < 4 * kValueBlocks; ++i) at(span.sums, half, i) *= shrink;
    }
    uint32_t weights[kKeyFragments / 2][4];
    ESTAFET_UNROLL
    for (int i = 0; i < 2 * kKeyFragments; ++i) {
      weights[i / 4][i % 4] = pack_bfloat16(scores[i / 2].sums[i % 2 * 2], scores[i / 2].sums[i % 2 * 2 + 1]);
    }
    const std::byte* own =
        rows + lane_index() % 16 * stages_.pitch() + stages_.first_value_byte() + lane_index() / 16 * kCopyBytes;
    for_each_block<kValueBlocks>(ceil_div(arguments_.value_size, int{kMmaDepth}), [&](int i) {
      ESTAFET_UNROLL
      for (int part = 0; part < kKeyFragments / 2; ++part) {
        uint32_t values[4];
        load_transposed_matrices(values, own + part * kMmaDepth * stages_.pitch() + block_of(i) * kBlockBytes);
        multiply_add(span.sums[2 * i].sums, weights[part], values[0], values[1]);
        multiply_add(span.sums[2 * i + 1].sums, weights[part], values[2], values[3]);
      }
    });
  }

  // A piece has one span and no sink, so this hands it on as it is.
  ESTAFET_DEVICE void fold(Span& span, Sums& whole) const {
    ESTAFET_UNROLL
    for (int half = 0; half < 2; ++half) {
      Softmax softmax = whole_softmax(half);
      const Fold fold(softmax, {span.softmax[half].peak, sum_of_lanes<kLanesPerRow>(span.softmax[half].total)});
      sync_warp();
      whole_softmax(half) = softmax;
      ESTAFET_UNROLL
      for (int i = 0; i < 4 * kValueBlocks; ++i) {
        at(whole, half, i) = fold(at(whole, half, i), at(span.sums, half, i));
      }
    }
  }

  ESTAFET_DEVICE void write_results(int piece, Sums& whole) const {
    ESTAFET_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int left = elements_left(half, arguments_.value_size);
      const RowQuery query = query_at(half);
      const Global<float> partial = query.partial(piece);
      const bool is_piece = tile_.pieces > 1;
      const Matrix target = is_piece ? Matrix{partial.as<std::byte>()} : query.output();
      const float factor = is_piece ? 1 : reciprocal(whole_softmax(half).total);
      const auto write = [&](const auto& put) {
        ESTAFET_UNROLL
        for (int i = 0; i < 4 * kValueBlocks; ++i) {
          if (offset_of(i) < left) put(offset_of(i), scaled_sum(at(whole, half, i), factor));
        }
      };
      if (target.is_bfloat16) {
        const Global<uint16_t> results = target.data.as<uint16_t>() + first_element();
        write([&](int offset, float value) { results[offset] = to_bfloat16(value); });
      } else {
        const Global<float> results = target.data.as<float>() + first_element();
        write([&](int offset, float value) { results[offset] = value; });
      }
      if (is_piece && left == arguments_.value_size) {
        partial[arguments_.value_size] = whole_softmax(half).peak;
        partial[arguments_.value_size + 1] = whole_softmax(half).total;
      }
    }
  }

  const Arguments& arguments_;
  const RowTile& tile_;  // left in memory, since the sums need the registers
  int kv_head_;
  Stages stages_;
};

// Folds the partial results of the tiles that have several pieces. A task is kRowThreads elements of one query.
struct FoldRowSpans {
  using Arguments = RowAttentionArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const int slices = ceil_div(arguments.value_size, int{kThreads});
    const int per_head = slices * arguments.most_queries;
    const int per_tile = per_head * arguments.kv_heads;
    for (int task = block_index(); task / per_tile < arguments.tile_count; task += block_count()) {
      const RowTile tile = arguments.tiles[task / per_tile];
      if (tile.pieces == 1) return;
      const int query = task % per_head / slices;
      const int element = task % slices * kThreads + thread_index();
      if (query >= tile.queries || element >= arguments.value_size) continue;
      fold(arguments, tile, {arguments, tile, task % per_tile / per_head, query}, element);
    }
  }

  static ESTAFET_DEVICE void fold(const Arguments& arguments, const RowTile& tile, const RowQuery& query, int element) {
    constexpr int kBatch = 8;  // pieces whose loads are in flight
    Softmax whole = query.sink();
    float sum = 0;
    for (int first = 0; first < tile.pieces; first += kBatch) {
      Softmax spans[kBatch];
      float span_sums[kBatch] = {};
      ESTAFET_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i >= tile.pieces) continue;
        const Global<float> partial = query.partial(first + i);
        spans[i] = {partial[arguments.value_size], partial[arguments.value_size + 1]};
        span_sums[i] = partial[element];
      }
      ESTAFET_UNROLL
      for (int i = 0; i < kBatch; ++i) sum = Fold(whole, spans[i])(sum, span_sums[i]);
    }
    store(query.output(), 0, element, scaled_sum(sum, reciprocal(whole.total)));
  }
};

}  // namespace estafet::cuda
