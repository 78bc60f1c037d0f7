#include "cuda/mixers/row_attention.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace estafet::cuda {
namespace {

// Blocks for the pieces of long tiles, on top of one for each tile. With several rounds of them, the multiprocessors
// end together.
constexpr int kPieceBlocksPerMultiprocessor = 8;

struct WeighedTile {
  RowTile tile;
  int spans = 0;
  int64_t places = 0;
};

std::span<const RowList> lists_of(const RowAttentionArguments& arguments) {
  return std::span(arguments.lists).first(arguments.list_count);
}

std::vector<int> shape_key(const RowAttentionArguments& arguments, Rows rows) {
  std::vector<int> key{static_cast<int>(rows), static_cast<int>(arguments.encoding),
                       arguments.kv_heads,     arguments.group,
                       arguments.key_size,     arguments.value_size};
  for (const RowList& list : lists_of(arguments)) {
    const RowListForm& form = list.form;
    key.insert(key.end(), {form.tokens_per_row, form.window, form.columns, form.group_size, form.tail});
  }
  return key;
}

int row_tile_for(const RowAttentionArguments& arguments, int queries) {
  const bool tiled = arguments.encoding == RowEncoding::kTile || arguments.encoding == RowEncoding::kTileFloat8;
  const auto fits = [&](const RowAttentionTile& tile) {
    if (arguments.key_size > tile.most_key_size() || arguments.value_size > tile.most_value_size()) return false;
    return tiled ? !tile.is_plain() : tile.encoding == arguments.encoding && (tile.teams > 1) == (queries > kMmaRows);
  };
  return static_cast<int>(std::ranges::find_if(kRowAttentionTiles, fits) - kRowAttentionTiles.begin());
}

WeighedTile weigh_tile(const RowAttentionArguments& arguments, const RowTile& tile) {
  WeighedTile weighed{tile};
  for (const RowList& list : lists_of(arguments)) {
    const Places places = list.form.places_of(tile, arguments.group);
    weighed.spans += places.spans();
    weighed.places += std::max(places.end - places.begin, 0);
  }
  return weighed;
}

}  // namespace

RowList list_of_rows(const CellGrid& cells, RowListForm form, Tensor selection) {
  if (selection.columns == 0) return {.cells = cells, .form = form};
  ESTAFET_CHECK(selection.dtype == DType::kInt32);
  if (form.list_per_head == 0) form.columns = selection.columns;
  return {cells, {selection.row<int32_t>(0)}, selection.stride, form};
}

void RowAttentionPlanner::attend(RowAttentionArguments arguments, Rows rows, Tensor queries, Tensor output) {
  const int heads = arguments.kv_heads * arguments.group;
  ESTAFET_CHECK(queries.rows == context_.plan.rows(rows) && queries.columns == heads * arguments.key_size);
  ESTAFET_CHECK(output.rows == queries.rows && output.columns == heads * arguments.value_size);
  if (queries.rows == 0) return;
  const auto [found, is_new] = works_.try_emplace(shape_key(arguments, rows));
  if (is_new) found->second = make_work(arguments, rows);
  const Work& work = found->second;
  const RowAttentionTile& shape = kRowAttentionTiles.at(work.variant);
  context_.queue.reserve(partials_, work.partial_bytes);
  arguments.queries = matrix_of(queries);
  arguments.output = matrix_of(output);
  arguments.tiles = work.tiles;
  arguments.partials = partials_.as<float>();
  arguments.tile_count = work.tile_count;
  arguments.most_queries = work.most_queries;
  const int for_pieces = kPieceBlocksPerMultiprocessor * context_.queue.multiprocessors();
  context_.launch(kRowAttention + work.variant, work.tile_count * arguments.kv_heads + for_pieces,
                  shape.shared_bytes(ceil_div(arguments.key_size, kMmaDepth)), arguments);
  context_.launch(kFoldRowSpans, for_pieces, 0, arguments);
}

RowAttentionPlanner::Work RowAttentionPlanner::make_work(const RowAttentionArguments& arguments, Rows rows) const {
  // A buffer that grows moves, and the graphs that used it are lost, so it starts with room to spare.
  constexpr int64_t kLeastPartialBytes = int64_t{4} << 20U;
  const std::vector<TokenRun>& runs = context_.plan.runs(rows);
  const bool selects =
      std::ranges::any_of(lists_of(arguments), [](const RowList& list) { return list.form.columns > 0; });
  // The queries that read the same rows.
  const auto alike_in = [&](const TokenRun& run) { return (selects ? 1 : run.count) * arguments.group; };
  const int most_alike = alike_in(std::ranges::max(runs, {}, alike_in));
  const int variant = row_tile_for(arguments, most_alike);
  const int size = std::min(kRowAttentionTiles.at(variant).queries(), most_alike);

  std::vector<WeighedTile> weighed;
  int64_t all_places = 0;
  for (const TokenRun& run : runs) {
    RowTile tile{run.entry, run.row, run.position, context_.plan.entry_of(run).first_seen};
    for (; tile.first_query < run.count * arguments.group; tile.first_query += tile.queries) {
      tile.queries = std::min(size, alike_in(run) - tile.first_query % alike_in(run));
      all_places += weighed.emplace_back(weigh_tile(arguments, tile)).places * arguments.kv_heads;
    }
  }
  // The longest tiles start first, so that the GPU is not left running one of them alone. Partial results cost
  // bandwidth, so only a tile with over half of a multiprocessor's share is cut into pieces.
  std::ranges::stable_sort(weighed, std::greater(), &WeighedTile::places);
  const int64_t partial_bytes = (arguments.value_size + 2) * static_cast<int64_t>(sizeof(float));
  std::vector<RowTile> tiles;
  tiles.reserve(weighed.size());
  int64_t partials = 0;
  for (auto& [tile, spans, places] : weighed) {
    const int64_t needed = int64_t{spans} * arguments.kv_heads * tile.queries;
    if (spans > 1 && 2 * places * context_.queue.multiprocessors() > all_places &&
        (partials + needed) * partial_bytes <= kMostPartialBytes) {
      tile.pieces = spans;
      tile.first_partial = static_cast<int32_t>(std::exchange(partials, partials + needed));
    }
    tiles.push_back(tile);
  }
  std::ranges::stable_partition(tiles, [](const RowTile& tile) { return tile.pieces > 1; });
  for (int pieces = 0; RowTile& tile : tiles) tile.first_piece = std::exchange(pieces, pieces + tile.pieces);
  return {context_.queue.upload<RowTile>(tiles, CommandQueue::Upload::kSteady), count_of(tiles), size, variant,
          std::max(partials * partial_bytes, kLeastPartialBytes)};
}

}  // namespace estafet::cuda
