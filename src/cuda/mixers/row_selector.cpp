#include "cuda/mixers/row_selector.h"

#include <algorithm>
#include <utility>

namespace estafet::cuda {
namespace {

constexpr int kScoredTogether = 16;  // tokens
constexpr int kScoringBlocksPerMultiprocessor = 16;
// A buffer that grows moves, and the graphs that used it are lost, so it starts with room to spare.
constexpr int64_t kLeastScores = int64_t{1} << 20U;

}  // namespace

void RowSelector::select(SelectArguments arguments, Rows rows, Tensor queries, Tensor selection) {
  const SelectionForm& form = arguments.form;
  arguments.heads = queries.columns / arguments.size;
  arguments.queries = float_matrix(queries, context_.plan.rows(rows), arguments.heads * arguments.size);
  ESTAFET_CHECK(selection.dtype == DType::kInt32 && selection.rows == queries.rows);
  ESTAFET_CHECK(selection.columns == form.lists * form.kept && arguments.size <= kIndexHeadSizes.back());
  const auto [found, is_new] = plans_.try_emplace(
      {static_cast<int>(rows), form.tokens_per_row, form.candidate_rows, form.kept, form.lists, form.per_head});
  if (is_new) found->second = make_waves(form, rows);
  const std::vector<Wave>& waves = found->second;
  arguments.selection = {selection.row<int32_t>(0)};
  arguments.selection_stride = static_cast<int32_t>(selection.stride);

  if (std::ranges::any_of(waves, &Wave::pieces)) {
    const int groups = queries.rows * ceil_div(arguments.heads, kMmaColumns);
    context_.queue.reserve(packed_, sizeof(ElementQuad) * kWarpSize * groups * ceil_div(arguments.size, kMmaDepth));
    const int64_t scores = std::ranges::max(waves, {}, &Wave::scores).scores;
    context_.queue.reserve(scores_, sizeof(float) * std::max(scores, kLeastScores));
    arguments.packed = packed_.as<ElementQuad>();
    arguments.scores = scores_.as<float>();
    context_.launch(kPackIndexQueries, groups, 0, arguments);
  }
  const int scoring_blocks = kScoringBlocksPerMultiprocessor * context_.queue.multiprocessors();
  const KernelId scoring = kScoreRows + (arguments.size > kIndexHeadSizes.front() ? 1 : 0);
  for (const Wave& wave : waves) {
    arguments.tiles = wave.tiles;
    arguments.tile_count = wave.tile_count;
    arguments.most_tokens = wave.most_tokens;
    if (wave.pieces > 0) context_.launch(scoring, scoring_blocks, 0, arguments);
    context_.launch(kKeepBest, wave.tile_count * wave.most_tokens * form.lists, kKeepBestSharedBytes, arguments);
  }
}

std::vector<RowSelector::Wave> RowSelector::make_waves(const SelectionForm& form, Rows rows) const {
  std::vector<Wave> waves;
  std::vector<ScoreTile> tiles;
  for (const TokenRun& run : context_.plan.runs(rows)) {
    // A block indexer's candidates are not single positions.
    const int first_seen = form.per_head != 0 ? 0 : context_.plan.entry_of(run).first_seen;
    for (int done = 0; done < run.count; done += kScoredTogether) {
      ScoreTile tile{run.entry, run.row + done, run.position + done, first_seen,
                     std::min(kScoredTogether, run.count - done)};
      if (const int last = tile.position + tile.tokens - 1; form.candidates_at(last) > form.kept) {
        tile.pieces = ceil_div(form.rows_at(last), kScoredRows);
        tile.stride = round_up(form.scores_at(last), kWarpSize);
      }
      const int64_t scores = int64_t{tile.tokens} * form.lists * tile.stride;
      if (waves.empty() || (waves.back().scores + scores) * int64_t{sizeof(float)} > kMostScoreBytes) {
        waves.emplace_back();
      }
      Wave& wave = waves.back();
      tile.first_piece = std::exchange(wave.pieces, wave.pieces + tile.pieces);
      tile.first_score = static_cast<int32_t>(std::exchange(wave.scores, wave.scores + scores));
      wave.most_tokens = std::max(wave.most_tokens, tile.tokens);
      ++wave.tile_count;
      tiles.push_back(tile);
    }
  }
  Global<const ScoreTile> next = context_.queue.upload<ScoreTile>(tiles, CommandQueue::Upload::kSteady);
  for (Wave& wave : waves) wave.tiles = std::exchange(next, next + wave.tile_count);
  return waves;
}

}  // namespace estafet::cuda
