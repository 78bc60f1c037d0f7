#include "cuda/attention.h"

#include <algorithm>
#include <numbers>

#include "base/error.h"
#include "cuda/weights.h"

namespace estafet::cuda {
namespace {

// Enough for a decoding sequence with its drafted tokens.
constexpr int kMostFewQueries = 4 * kMmaRows;
// As many as shared memory lets a multiprocessor run at once, for the smallest head.
constexpr int kFewBlocksPerMultiprocessor = 8;

int first_tile_for(int head_size) {
  const auto fits = [&](const AttentionTile& tile) { return tile.head_size >= head_size; };
  return static_cast<int>(std::ranges::find_if(kAttentionTiles, fits) - kAttentionTiles.begin());
}

int spans_of(const QueryTile& tile, int group, const Attention& attention) {
  const int first_position = tile.position + tile.first_query / group;
  const int last_position = std::max(tile.position + (tile.first_query + tile.queries - 1) / group, tile.last_seen);
  return last_position / kSpanKeys -
         first_seen_from(first_position, tile, attention.window, attention.chunked) / kSpanKeys + 1;
}

// The queries of a tile share how far they see ahead, so a run is cut where tokens begin or cease to see each other.
std::vector<TokenRun> cut_at_mutual_runs(const StepPlan& plan, Rows rows) {
  std::vector<TokenRun> pieces;
  for (TokenRun run : plan.runs(rows)) {
    for (const Range mutual : plan.entry_of(run).mutual) {
      for (const int edge : {mutual.begin, mutual.end}) {
        const int before = edge - run.position;
        if (before <= 0 || before >= run.count) continue;
        pieces.push_back({run.entry, run.row, run.position, before});
        run = {run.entry, run.row + before, edge, run.count - before};
      }
    }
    pieces.push_back(run);
  }
  return pieces;
}

}  // namespace

void AttentionPlanner::attend(const Attention& attention, Rows rows, Tensor queries, Tensor output) {
  ESTAFET_CHECK(queries.dtype == DType::kFloat32 && queries.columns == attention.heads * attention.head_size);
  ESTAFET_CHECK(queries.rows == plan_.rows(rows) && output.rows == queries.rows && output.columns == queries.columns);
  const auto [found, is_new] = works_.try_emplace(
      {attention.heads, attention.kv_heads, attention.head_size, attention.window, attention.chunked, rows});
  if (is_new) found->second = make_work(attention, rows);
  const Work& work = found->second;
  queue_.reserve(partials_, work.partial_bytes);

  AttentionArguments arguments{.queries = matrix_of(queries),
                               .output = matrix_of(output),
                               .keys = plan_.cells(attention.layer, /*values=*/false),
                               .values = plan_.cells(attention.layer, /*values=*/true),
                               .partials = partials_.as<float>(),
                               .sinks = floats_of(attention.sinks),
                               .kv_heads = attention.kv_heads,
                               .group = attention.heads / attention.kv_heads,
                               .head_size = attention.head_size,
                               .window = attention.window,
                               .chunked = attention.chunked,
                               .scale = attention.scale * std::numbers::log2e_v<float>,
                               .cap = attention.softcap * std::numbers::log2e_v<float>};
  if (attention.softcap != 0) arguments.scale *= 2 / attention.softcap;
  const bool float8 = plan_.is_float8(attention.layer);
  const auto launch = [&](const Tiles& tiles, int variant, int blocks) {
    arguments.tiles = tiles.tiles;
    arguments.tile_count = tiles.count;
    arguments.most_queries = tiles.most_queries;
    queue_.launch((float8 ? kFloat8Attention : KernelId::kAttention) + variant, blocks,
                  kAttentionTiles.at(variant).shared_bytes(float8), arguments);
  };
  const int variant = first_tile_for(attention.head_size);
  launch(work.many, variant + 1, work.many.count * attention.kv_heads * kAttentionTiles.at(variant).slices());
  if (work.few.count == 0) return;
  launch(work.few, variant, kFewBlocksPerMultiprocessor * queue_.multiprocessors());
  queue_.launch(KernelId::kFoldSpans, work.few.count * attention.kv_heads * work.few.most_queries, 0, arguments);
}

AttentionPlanner::Work AttentionPlanner::make_work(const Attention& attention, Rows rows) {
  // A buffer that grows moves, and the graphs that used it are lost, so it starts with room to spare.
  constexpr int64_t kLeastPartialBytes = int64_t{4} << 20U;
  const int group = attention.heads / attention.kv_heads;
  const int variant = first_tile_for(attention.head_size);
  const int64_t partial_bytes = (attention.head_size + 2) * static_cast<int64_t>(sizeof(float));
  std::vector<QueryTile> few;
  std::vector<QueryTile> many;
  int64_t partials = 0;
  for (const TokenRun& run : cut_at_mutual_runs(plan_, rows)) {
    const int queries = run.count * group;
    const bool is_few = queries <= kMostFewQueries;
    const int size = kAttentionTiles.at(is_few ? variant : variant + 1).queries();
    for (int first = 0; first < queries; first += size) {
      QueryTile tile{run.entry, run.row, run.position, first, std::min(size, queries - first)};
      tile.first_seen = plan_.entry_of(run).first_seen;
      const int last_seen = plan_.entry_of(run).seen_from(run.position).end - 1;
      tile.last_seen = last_seen > run.position ? last_seen : 0;
      const int spans = spans_of(tile, group, attention);
      const int64_t needed = int64_t{spans} * attention.kv_heads * tile.queries;
      if (is_few && spans > 1 && (partials + needed) * partial_bytes <= kMostPartialBytes) {
        tile.pieces = spans;
        tile.first_partial = static_cast<int32_t>(std::exchange(partials, partials + needed));
      }
      (is_few ? few : many).push_back(tile);
    }
  }
  // The longest tiles start first, so that the GPU is not left running one of them alone.
  std::ranges::stable_sort(many, std::greater(),
                           [&](const QueryTile& tile) { return tile.position + tile.first_query / group; });
  return {upload(few), upload(many), std::max(partials * partial_bytes, kLeastPartialBytes)};
}

AttentionPlanner::Tiles AttentionPlanner::upload(std::vector<QueryTile>& tiles) {
  int pieces = 0;
  int most_queries = 0;
  for (QueryTile& tile : tiles) {
    tile.first_piece = std::exchange(pieces, pieces + tile.pieces);
    most_queries = std::max(most_queries, tile.queries);
  }
  return {queue_.upload<QueryTile>(tiles, CommandQueue::Upload::kSteady), count_of(tiles), most_queries};
}

}  // namespace estafet::cuda
