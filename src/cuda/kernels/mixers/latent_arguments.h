#pragma once

#include <array>

#include "cuda/kernels/arguments.h"
#include "cuda/kernels/state_run.h"

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

// For the kernels that write, pool, score and attend to single rows of the cache.
namespace estafet::cuda {

inline constexpr KernelId kWriteRows = kernel_id("write rows");
inline constexpr KernelId kFinishPools = kernel_id("finish pools");
inline constexpr KernelId kSavePools = kernel_id("save pools");
inline constexpr KernelId kCenterRows = kernel_id("center rows");
inline constexpr KernelId kCopyHeadEnds = kernel_id("copy head ends");
inline constexpr KernelId kPackIndexQueries = kernel_id("pack index queries");
inline constexpr KernelId kScoreRows = kernel_id("score rows");  // one for each of kIndexHeadSizes
inline constexpr KernelId kKeepBest = kernel_id("keep best");
inline constexpr KernelId kRowAttention = kernel_id("row attention");  // one for each of kRowAttentionTiles
inline constexpr KernelId kFoldRowSpans = kernel_id("fold row spans");

// How a part keeps a token's vector: as a plain row, or in the tiles of attention's keys and values.
enum class RowEncoding : int32_t { kPlain, kPlainFloat8, kTile, kTileFloat8 };

// A warp for each token.
struct WriteRowsArguments {
  Matrix values;
  CellGrid cells;
  Global<const int32_t> positions;
  Global<const TokenPlace> places;
  int32_t tokens = 0;
  int32_t size = 0;
  int32_t tokens_per_row = 1;
  int32_t float8 = 0;
};

inline constexpr int kPoolStripColumns = 64;

// A block for each kRowThreads columns of each token to finish rows, and of each run to save.
struct PoolArguments {
  Matrix values;
  Matrix gates;
  Matrix finished;  // only the rows of a group's last token are written
  CellGrid cells;
  Global<const StateRun> runs;
  Global<const TokenPlace> places;
  Global<const float> biases;  // null without gates
  int64_t size = 0;
  int32_t tokens_per_row = 1;
  int32_t spans = 1;
};

// A warp for each row.
struct CenterRowsArguments {
  Matrix values;
  Global<const float> gains;
  Global<const float> biases;
  int64_t rows = 0;
  int32_t size = 0;
  float epsilon = 0;
};

// Copies the last `copied` elements of each head. A block for each kRowThreads of those in each row.
struct CopyHeadEndsArguments {
  Matrix input;
  Matrix output;
  int32_t heads = 0;
  int32_t copied = 0;
  int32_t input_size = 0;
  int32_t output_size = 0;
};

inline constexpr std::array<int, 2> kIndexHeadSizes{128, 256};
inline constexpr int kScoredRows = kRowThreads;  // by one block
inline constexpr int kKeepBestThreads = 512;
inline constexpr int kKeepBestSharedBytes = 9 * 1024;

// Four neighbouring bfloat16 elements.
struct alignas(8) ElementQuad {
  uint32_t low = 0;
  uint32_t high = 0;
};

// Consecutive tokens that share their passes over an indexer's keys. A piece is kScoredRows of those.
struct ScoreTile {
  int32_t entry = 0;
  int32_t first_row = 0;
  int32_t position = 0;
  int32_t first_seen = 0;  // as in BatchEntry
  int32_t tokens = 0;
  int32_t first_piece = 0;
  int32_t pieces = 0;
  int32_t first_score = 0;
  int32_t stride = 0;  // from the scores of one list to those of the next
};

// Each token gets `lists` lists of candidates. A candidate is `candidate_rows` rows, and has the best of their scores.
struct SelectionForm {
  int32_t tokens_per_row = 1;
  int32_t candidate_rows = 1;
  int32_t kept = 0;
  int32_t local = 0;     // so many of the kept ones are the latest
  int32_t lists = 1;     // 1, or as many as there are heads
  int32_t per_head = 0;  // a score is one head's product, and not the weighted sum of all that are positive

  constexpr int rows_at(int position) const { return (position + 1) / tokens_per_row; }
  constexpr int candidates_at(int position) const { return (rows_at(position) + candidate_rows - 1) / candidate_rows; }
  // The warp that scores some rows keeps only their best, if they are of one candidate.
  constexpr int rows_per_score() const { return per_head != 0 && candidate_rows % kWarpSize == 0 ? kWarpSize : 1; }
  constexpr int scores_at(int position) const { return (rows_at(position) + rows_per_score() - 1) / rows_per_score(); }
};

struct SelectArguments {
  Matrix queries;
  Matrix weights;  // may be null
  CellGrid keys;
  Global<const ScoreTile> tiles;
  // The queries as matrix operands: [row][eight heads][block of a head][lane].
  Global<ElementQuad> packed;
  Global<float> scores;
  Global<int32_t> selection;
  SelectionForm form;
  RowEncoding encoding = RowEncoding::kPlain;
  int32_t selection_stride = 0;
  int32_t tile_count = 0;
  int32_t most_tokens = 0;  // of any tile
  int32_t heads = 0;
  int32_t size = 0;
};

// Attention over rows cuts its sums at steps of kStepKeys places in a list, and at the edges of these spans. From 8,192
// places on there are 16 to each doubling, so that the partial results of a long context stay far smaller than it.
struct RowSpans {
  static constexpr int kPerDoubling = 16;

  static constexpr int span_of(int place) {
    int doublings = 0;
    while (place >> doublings >= 2 * kPerDoubling * kSpanKeys) ++doublings;
    return (place >> doublings) / kSpanKeys + doublings * kPerDoubling;
  }

  static constexpr int first_place(int span) {
    const int doublings = span < kPerDoubling ? 0 : span / kPerDoubling - 1;
    return (span - doublings * kPerDoubling) * kSpanKeys << doublings;
  }
};

struct Places {
  int begin = 0;
  int end = 0;

  constexpr int first_span() const { return RowSpans::span_of(begin); }
  constexpr int spans() const { return end > begin ? RowSpans::span_of(end - 1) - first_span() + 1 : 0; }
};

// Some queries of consecutive tokens. Query i is of token i / group, and of head i % group of each KV head.
struct RowTile {
  int32_t entry = 0;
  int32_t first_row = 0;   // of token 0
  int32_t position = 0;    // of token 0
  int32_t first_seen = 0;  // as in BatchEntry
  int32_t first_query = 0;
  int32_t queries = 0;
  // With one piece a block folds all spans itself. With more, each span of each list leaves a partial result.
  int32_t first_piece = 0;
  int32_t pieces = 1;
  int32_t first_partial = 0;

  constexpr int first_row_seen(int token) const {
    return first_seen < position + token ? first_seen : position + token;
  }
};

// The list of rows that a token attends to in one part. Without a selection, a place in it is a row. With one, the
// selected groups come first and then any tail, and a place may be empty.
struct RowListForm {
  int32_t tokens_per_row = 1;
  int32_t window = 0;
  int32_t columns = 0;  // of the selection
  int32_t group_size = 1;
  int32_t tail = 0;
  int32_t list_per_head = 0;  // each KV head has its own columns

  constexpr int rows_at(int position) const { return (position + 1) / tokens_per_row; }

  constexpr int selected_at(int position) const {
    const int groups = (rows_at(position) + group_size - 1) / group_size;
    return (groups < columns ? groups : columns) * group_size;
  }

  constexpr Places places_at(const RowTile& tile, int token) const {
    const int rows = rows_at(tile.position + token);
    if (columns > 0) return {0, selected_at(tile.position + token) + (tail != 0 ? rows % group_size : 0)};
    const int first = tile.first_row_seen(token);
    return {window > 0 && rows - window > first ? rows - window : first, rows};
  }

  // Of any query of a tile.
  constexpr Places places_of(const RowTile& tile, int group) const {
    return {places_at(tile, tile.first_query / group).begin,
            places_at(tile, (tile.first_query + tile.queries - 1) / group).end};
  }
};

struct RowList {
  CellGrid cells;
  Global<const int32_t> selection;
  int64_t selection_stride = 0;
  RowListForm form;
};

inline constexpr int kMostRowLists = 2;

// A block's share of attention over rows. Four warps share each kMmaRows queries.
struct RowAttentionTile {
  RowEncoding encoding = RowEncoding::kPlain;  // kTile stands for both of its forms
  int teams = 1;
  int head_size = 0;  // of tiles

  static constexpr int kTeamWarps = 4;
  static constexpr int kAddresses = 2 * kSpanKeys;

  constexpr bool is_plain() const { return encoding != RowEncoding::kTile; }
  constexpr int most_key_size() const { return is_plain() ? 576 : head_size; }
  constexpr int most_value_size() const { return is_plain() ? 512 : head_size; }
  constexpr int queries() const { return teams * kMmaRows; }
  constexpr int threads() const { return teams * kTeamWarps * kWarpSize; }

  // Of a bfloat16 row, which from tiles is a key and then a value. The padding spreads eight rows over the banks.
  constexpr int pitch(int blocks) const { return (is_plain() ? 1 : 2) * blocks * 2 * kMmaDepth + kCopyBytes; }
  // An 8-bit row is aligned only to a word, so its copy is of the aligned bytes around it.
  static constexpr int code_pitch(int blocks) { return blocks * kMmaDepth + kCopyBytes; }

  // The addresses are followed by each warp's part of the scores, a fragment of its queries, and their softmaxes.
  static constexpr int kWarpBytes = kMmaRows * (4 * kStepKeys + 2 * kMmaDepth + 8);
  constexpr int header_bytes() const { return kAddresses * 8 + teams * kTeamWarps * kWarpBytes; }
  constexpr int shared_bytes(int blocks) const {
    const int staged = encoding == RowEncoding::kPlain ? pitch(blocks) : (is_plain() ? 2 * code_pitch(blocks) : 0);
    return header_bytes() + kStepKeys * (pitch(blocks) + staged);
  }
};

inline constexpr std::array<RowAttentionTile, 6> kRowAttentionTiles{{{RowEncoding::kPlain, 1},
                                                                     {RowEncoding::kPlain, 2},
                                                                     {RowEncoding::kPlainFloat8, 1},
                                                                     {RowEncoding::kPlainFloat8, 2},
                                                                     {RowEncoding::kTile, 1, 128},
                                                                     {RowEncoding::kTile, 1, 256}}};

// The tiles that have several pieces come first.
struct RowAttentionArguments {
  Matrix queries;
  Matrix output;
  RowList lists[kMostRowLists];
  Global<const RowTile> tiles;
  Global<float> partials;     // rows of value_size sums, a peak and a total
  Global<const float> sinks;  // may be null
  int64_t value_offset = 0;   // from a tile of keys to that of their values
  RowEncoding encoding = RowEncoding::kPlain;
  int32_t list_count = 0;
  int32_t tile_count = 0;
  int32_t most_queries = 0;  // of any tile
  int32_t kv_heads = 1;
  int32_t group = 0;
  int32_t key_size = 0;
  int32_t value_size = 0;
  float scale = 1;  // to a power of two
  int32_t unused = 0;
};

}  // namespace estafet::cuda

#pragma GCC diagnostic pop
