#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "cuda/kernels/geometry.h"
#include "cuda/kernels/global.h"

// What the host passes to each kernel. Launches are compared byte for byte to find a graph, so nothing has padding.
// That is why flags are integers, some counts have 64 bits, and some structs end in `unused`.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

namespace estafet::cuda {

enum class KernelId : int32_t {
  kCopy,
  kEmbed,
  kMapRows,
  kSigmoidGate,
  kGate,
  kRopeTable,
  kHeads,
  kFoldSpans,
  kSample,
  kNormedProduct,
  kProduct,                                      // one for each of kProductTiles
  kAttention = kProduct + kProductTiles.size(),  // one for each of kAttentionTiles
};

// The id of a kernel that is not listed above, with room behind it for 255 variants. A program in which two names
// clash stops before main().
consteval KernelId kernel_id(std::string_view name) {
  uint32_t hash = 0;
  for (const char letter : name) hash = (hash ^ static_cast<uint8_t>(letter)) * 16777619U;
  return static_cast<KernelId>((hash >> 10U | 1U << 22U) << 8U);
}

constexpr KernelId operator+(KernelId first, int variant) {
  return static_cast<KernelId>(static_cast<int>(first) + variant);
}

// Rows of float32 or of bfloat16.
struct Matrix {
  Global<std::byte> data;
  int32_t stride = 0;  // in elements
  int32_t is_bfloat16 = 0;
};

struct RowNorm {
  Global<const float> gains;  // null if there is no norm
  float epsilon = 0;
  int32_t size = 0;
};

// `count` pieces of `bytes` each. A null source writes zeros.
struct DeviceRun {
  Global<const std::byte> source;
  Global<std::byte> destination;
  int64_t bytes = 0;
  int64_t count = 1;
  int64_t source_stride = 0;
  int64_t destination_stride = 0;
};

struct CopyArguments {
  Global<const DeviceRun> runs;
  int64_t blocks_per_run = 1;
};

// A token below zero stands for one of `last_samples`.
struct EmbedArguments {
  Matrix table;
  Matrix output;
  Global<const int32_t> tokens;
  Global<const int32_t> last_samples;
  int64_t columns = 0;
  // The ids that the table has.
  int32_t first_held = 0;
  int32_t held = 0;
};

// A block for each group of columns of each row: output (+)= norm(input) * factor.
struct MapRowsArguments {
  Matrix input;
  Matrix output;
  Global<const int32_t> source_rows;  // if not null, these rows are only copied
  RowNorm norm;
  int32_t groups = 1;
  int32_t group_columns = 0;
  float factor = 1;
  int32_t accumulate = 0;
};

struct SigmoidGateArguments {
  Matrix gates;
  Matrix values;
  int32_t columns = 0;
  int32_t columns_per_gate = 1;
};

// As Gating.
struct GateForm {
  float slope = 0;
  float cubic = 0;
  float limit = 0;
  float up_offset = 0;
  int64_t normal = 0;
};

// For each token, `pairs` cosines and then as many sines.
struct RopeTableArguments {
  Global<const float> inverse_frequencies;
  Global<const int32_t> positions;
  Global<float> turns;
  int32_t pairs = 0;
  float scale = 1;
  int64_t lag = 0;  // is taken from each position
  // As in RopeGrid. With 1 axis the sections are 0.
  int64_t axes = 1;
  int32_t row_section = 0;
  int32_t column_section = 0;
};

// One part of the cache, as a Placement gives it.
struct CellGrid {
  Global<std::byte> base;
  Global<const Global<const int32_t>> tables;  // by entry
  int64_t page_stride = 0;
  int64_t row_stride = 0;
  int64_t head_stride = 0;
  int32_t rows_per_page = 1;
  int32_t cell_bytes = 0;
};

struct TokenPlace {
  int32_t entry = 0;
  int32_t zeroed_after = 0;  // so many tokens behind this one in its cell are set to zero
};

// Some heads of each token, which are normalised, turned and cached in that order. Each of the three is optional.
struct HeadGroup {
  Matrix heads;
  RowNorm norm;
  Global<const float> turns;
  CellGrid cells;
  int32_t count = 0;
  int32_t first_turned = 0;
  int32_t pairs = 0;
  int32_t interleaved = 0;
  float sine_sign = 1;
  int16_t is_value = 0;
  int16_t is_float8 = 0;
};

inline constexpr int kMostHeadGroups = 3;
inline constexpr KernelId kLargeHeads = kernel_id("large heads");

struct HeadsArguments {
  HeadGroup groups[kMostHeadGroups];
  Global<const int32_t> token_of_row;  // null if the rows are all of the step's tokens
  Global<const int32_t> positions;
  Global<const TokenPlace> places;
  int64_t tasks = 0;  // rows times heads_per_row
  int32_t heads_per_row = 0;
  int32_t head_size = 0;
};

// Some queries of one KV head, from consecutive tokens. Query i is of token i / group, and of head i % group.
struct QueryTile {
  int32_t entry = 0;
  int32_t first_row = 0;  // of token 0
  int32_t position = 0;   // of token 0
  int32_t first_query = 0;
  int32_t queries = 0;
  // With one piece a block folds all spans itself. With more, each piece is a span that leaves a partial result.
  int32_t first_piece = 0;
  int32_t pieces = 1;
  int32_t first_partial = 0;
  int32_t first_seen = 0;  // as in BatchEntry
  int32_t last_seen = 0;   // every query sees at least up to this position
};

// Of the positions that a query attends to. `window` and `chunked` are as in Attention.
constexpr int first_seen_from(int position, const QueryTile& tile, int window, bool chunked) {
  const int first = tile.first_seen < position ? tile.first_seen : position;
  if (window == 0) return first;
  const int edge = position - (chunked ? position % window : window - 1);
  return edge > first ? edge : first;
}

inline constexpr KernelId kFloat8Attention = kernel_id("float8 attention");  // one for each of kAttentionTiles

struct AttentionArguments {
  Matrix queries;
  Matrix output;
  CellGrid keys;
  CellGrid values;
  Global<const QueryTile> tiles;
  Global<float> partials;     // rows of head_size sums, a peak and a total
  Global<const float> sinks;  // null, or one for each head
  int32_t tile_count = 0;
  int32_t most_queries = 0;  // of any tile
  int32_t kv_heads = 0;
  int32_t group = 0;
  int32_t head_size = 0;
  int32_t window = 0;
  int32_t chunked = 0;
  // Scores are in base 2, so both include log2(e). With a cap, `scale` also includes 2 / softcap: the kernel computes
  // tanh(x) as 1 - 2 / (1 + e^2x).
  float scale = 1;
  float cap = 0;
  int32_t unused = 0;
};

struct TokenValue {
  int32_t token = 0;
  float value = 0;
};

struct TokenBan {
  int32_t token = 0;
  int32_t after = -1;  // if not negative, the ban holds only where that is the last token
};

struct SampleTask {
  Global<const uint32_t> mask;
  Global<const TokenBan> bans;
  Global<const TokenValue> biases;  // ordered by token
  // The history is these two, one after the other.
  Global<const int32_t> settled;
  Global<const int32_t> pending;
  Global<TokenValue> top;  // receives top_count logits, in any order
  uint64_t key = 0;
  int32_t ban_count = 0;
  int32_t bias_count = 0;
  int32_t settled_count = 0;
  int32_t pending_count = 0;
  int32_t prompt_length = 0;
  int32_t penalized = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float inverse_temperature = 0;  // 0 is greedy
  float top_p = 1;
  float min_p = 0;
  int32_t top_k = 0;
  int32_t last_resort = 0;
  int32_t given_token = -1;  // if not negative, it is scored and nothing is drawn
  int32_t top_count = -1;    // if negative, nothing is scored

  constexpr bool adjusts() const { return mask || ban_count > 0 || bias_count > 0 || penalized; }
};

// Weights are whole multiples of 2^-kWeightBits, so their sums do not depend on the order.
inline constexpr int kWeightBits = 40;

// Of the raw logits.
struct SampleScore {
  uint64_t total_weight = 0;
  float peak = 0;
  float logit = 0;
  int64_t ahead = 0;
};

struct SampleArguments {
  Matrix logits;
  Global<const SampleTask> tasks;
  Global<const int32_t> last_samples;
  Global<int32_t> samples;
  Global<SampleScore> scores;
  // Each has a row of the vocabulary's size for each block. The counts are zero between launches.
  Global<float> adjusted;
  Global<uint32_t> counts;
  int32_t rows = 0;
  int32_t vocabulary = 0;
};

}  // namespace estafet::cuda

#pragma GCC diagnostic pop
