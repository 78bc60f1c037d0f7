#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "backend/cpu/latent/operations.h"
#include "backend/cpu/latent/panels.h"
#include "base/error.h"

namespace estafet::cpu::latent {
namespace {

constexpr int kScoredRows = 8 * kSpanRows;
// For each thread. Tokens are taken in waves, which end once they have this many scores.
constexpr int64_t kWaveScores = int64_t{1} << 18;

// Consecutive tokens that see more rows than they may keep, and share their passes over the keys.
struct ScoredTokens {
  TokenRun run;
  int rows = 0;        // that the last sees
  int64_t offset = 0;  // of their scores in the wave

  int64_t stride() const { return round_up(rows, kSpanRows); }
};

// Writes the numbers of the `count` best scores, in ascending order. `spare` has room for all the scores.
void keep_best(std::span<float> scores, int count, float* spare, int32_t* rows) {
  std::ranges::replace_if(scores, [](float score) { return std::isnan(score); }, std::numeric_limits<float>::lowest());
  std::ranges::copy(scores, spare);
  std::nth_element(spare, spare + count - 1, spare + scores.size(), std::greater());
  const float least = spare[count - 1];
  auto ties = std::count(spare, spare + count, least);
  for (int row = 0; row < count_of(scores); ++row) {
    if (scores[row] > least || (scores[row] == least && ties-- > 0)) *rows++ = row;
  }
}

struct Selector {
  Context& context;
  const RowKernels& kernels;
  const LatentPart& keys;
  Tensor queries;
  Tensor weights;
  Tensor selection;
  RowFormat format{context.machine, keys.size};
  PartCells cells = cells_of(context, keys);

  int heads() const { return queries.columns / keys.size; }
  int32_t* selection_at(int row) const { return selection.row<int32_t>(row); }

  // Returns the rest of the run.
  TokenRun keep_all_where_they_fit(TokenRun run) const {
    for (; run.count > 0; ++run.row, ++run.position, --run.count) {
      const int first = run.entry->seen_from(run.position).begin;
      const int rows = visible_rows(keys, run.position).end - first;
      if (rows > selection.columns) break;
      int32_t* kept = selection_at(run.row);
      std::iota(kept, kept + rows, first);
      std::fill(kept + rows, kept + selection.columns, -1);
    }
    return run;
  }

  // `some` counts the tokens' heads. They come in order, so each score is one chain through the heads.
  void add_scores(const ScoredTokens& tokens, Range some, Range rows, float* memory, float* scores) const {
    const TaskPanels panels(context.machine, kernels, format, some.size(), memory);
    const auto row_of = [&](int query) { return tokens.run.row + (some.begin + query) / heads(); };
    const auto head_of = [&](int query) { return int64_t{(some.begin + query) % heads()}; };
    panels.pack_queries(keys.size, 1,
                        [&](int query) { return queries.row(row_of(query)) + head_of(query) * keys.size; });
    alignas(kLineBytes) std::array<float, kMaxProductRows * kSpanRows> products;
    for (; !rows.empty(); rows.begin += kSpanRows) {
      const RowSpan span({cells, tokens.run.entry}, rows);
      panels.pack_span(span, 0);
      for (int index = 0; index < panels.tiles().count(); ++index) {
        const Range tile = panels.tiles()[index];
        panels.score(tile, span.blocks, products.data());
        const float* product = products.data();
        for (int query = tile.begin; query < tile.end; ++query, product += kSpanRows) {
          const int row = row_of(query);
          const float weight = weights.columns > 0 ? weights.row(row)[head_of(query)] : 1;
          kernels.add_rectified(product, span.blocks.size(), weight,
                                scores + (row - tokens.run.row) * tokens.stride() + span.first);
        }
      }
    }
  }

  void score(const ScoredTokens& tokens, int first, float* memory, float* scores) const {
    for (int token = 0; token < tokens.run.count; ++token) {
      std::fill_n(scores + token * tokens.stride() + first, std::min<int64_t>(kScoredRows, tokens.stride() - first),
                  0.0F);
    }
    const EvenSplit split(tokens.run.count * heads(), kTaskQueries);
    for (int i = 0; i < split.count(); ++i) {
      add_scores(tokens, split[i], {first, std::min(first + kScoredRows, tokens.rows)}, memory, scores);
    }
  }

  void run_wave(const std::vector<ScoredTokens>& wave, int64_t count) const {
    std::vector<std::pair<const ScoredTokens*, int>> scorings;  // with the first row
    std::vector<std::pair<const ScoredTokens*, int>> choices;   // with the token
    for (const ScoredTokens& tokens : wave) {
      for (int first = 0; first < tokens.rows; first += kScoredRows) scorings.emplace_back(&tokens, first);
      for (int token = 0; token < tokens.run.count; ++token) choices.emplace_back(&tokens, token);
    }
    ThreadPool& pool = context.machine.pool;
    const int64_t panel_floats = TaskPanels::floats(format);
    float* scores = context.scratch.reserve<float>(2 * count + pool.size() * panel_floats);
    pool.run(count_of(scorings), [&](int task, int thread) {
      const auto [tokens, first] = scorings[task];
      score(*tokens, first, scores + 2 * count + thread * panel_floats, scores + tokens->offset);
    });
    pool.run(count_of(choices), [&](int task, int /*thread*/) {
      const auto [tokens, token] = choices[task];
      float* own = scores + tokens->offset + token * tokens->stride();
      std::fill_n(own, tokens->run.entry->first_seen, -std::numeric_limits<float>::infinity());
      keep_best(std::span(own, visible_rows(keys, tokens->run.position + token).end), selection.columns, own + count,
                selection_at(tokens->run.row + token));
    });
  }
};

}  // namespace

void select(Context& context, const RowKernels& kernels, const LatentPart& keys, Rows rows, Tensor queries,
            Tensor weights, Tensor selection) {
  ESTAFET_CHECK(selection.dtype == DType::kInt32);
  ESTAFET_CHECK(keys.window == 0 && selection.columns > 0 && selection.rows == queries.rows);
  ESTAFET_CHECK(weights.columns == 0 ||
                (weights.rows == queries.rows && queries.columns == weights.columns * keys.size));
  const Selector selector{context, kernels, keys, queries, weights, selection};
  const int together = std::max(1, kTaskQueries / selector.heads());
  std::vector<ScoredTokens> wave;
  int64_t scores = 0;
  for (const TokenRun& whole : context.step.runs_of(rows)) {
    const TokenRun run = selector.keep_all_where_they_fit(whole);
    for (int done = 0; done < run.count; done += together) {
      const TokenRun piece{run.row + done, run.position + done, std::min(together, run.count - done), run.entry};
      wave.push_back({piece, visible_rows(keys, piece.position + piece.count - 1).end, scores});
      scores += piece.count * wave.back().stride();
      if (scores < kWaveScores * context.machine.pool.size()) continue;
      selector.run_wave(wave, std::exchange(scores, 0));
      wave.clear();
    }
  }
  if (!wave.empty()) selector.run_wave(wave, scores);
}

}  // namespace estafet::cpu::latent
