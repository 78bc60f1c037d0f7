#include <algorithm>
#include <array>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "backend/attention.h"
#include "backend/cpu/attention/attention.h"
#include "backend/cpu/attention/kernels.h"
#include "backend/cpu/attention/query_group.h"
#include "backend/cpu/context.h"
#include "base/error.h"

namespace estafet::cpu {
namespace {

constexpr int kMaxIndexQueries = 96;
constexpr int kLeastSearchTokens = 512;
constexpr float kNoScore = -std::numeric_limits<float>::infinity();

struct ScoredBlock {
  float score = 0;
  int block = 0;

  bool beats(const ScoredBlock& other) const {
    return score != other.score ? score > other.score : block < other.block;
  }
};

// The best blocks that it has been offered, in whatever order.
class BestBlocks {
 public:
  explicit BestBlocks(int most) : most_(most) {}

  void offer(ScoredBlock offered) {
    if (count_of(heap_) == most_) {
      if (most_ == 0 || !offered.beats(heap_.front())) return;
      std::ranges::pop_heap(heap_, &ScoredBlock::beats);
      heap_.pop_back();
    }
    heap_.push_back(offered);
    std::ranges::push_heap(heap_, &ScoredBlock::beats);
  }

  std::span<const ScoredBlock> blocks() const { return heap_; }

 private:
  int most_;
  std::vector<ScoredBlock> heap_;  // the worst first
};

// Some of a run's index queries, numbered by token and then by head, against some of its blocks.
struct BlockSearch {
  const TokenRun* run = nullptr;
  Range queries;
  Range blocks;
  std::vector<BestBlocks> found;  // for each query
};

class BlockSelector {
 public:
  BlockSelector(const Machine& machine, const Attention& attention, PartCells keys, Tensor queries)
      : products_(machine.products_for(machine.dtype)),
        kernels_(attention_kernels(machine.instructions.width)),
        index_(attention.index),
        heads_(attention.kv_heads),
        keys_(keys),
        queries_(queries),
        row_bytes_(products_.row_bytes(ceil_div(index_.head_size, kBlockTerms))) {}

  int64_t scratch_bytes() const { return int64_t{kMaxIndexQueries} * row_bytes_; }

  // Few queries, as in decoding, reach all threads by dividing the blocks. The searches of a query are neighbours.
  std::vector<BlockSearch> plan(std::span<const TokenRun> runs, int threads) const {
    std::vector<BlockSearch> searches;
    for (const TokenRun& run : runs) {
      const EvenSplit split(run.count * heads_, kMaxIndexQueries);
      const int pieces = ceil_div(2 * threads, std::max(split.count(), 1));
      for (int part = 0; part < split.count(); ++part) {
        const int blocks = contested_blocks(run, split[part].end - 1);
        const int step = std::max(ceil_div(blocks, pieces), ceil_div(kLeastSearchTokens, index_.block_tokens));
        for (int first = 0; first == 0 || first < blocks; first += step) {
          searches.push_back({&run, split[part], {first, std::min(first + step, blocks)}});
        }
      }
    }
    return searches;
  }

  void search(BlockSearch& search, std::byte* packed) const {
    search.found.assign(search.queries.size(), BestBlocks(index_.kept_blocks - index_.local_blocks));
    if (search.blocks.empty()) return;
    const EvenSplit row_tiles(search.queries.size(), products_.max_rows);
    for (int tile = 0; tile < row_tiles.count(); ++tile) pack(search, row_tiles[tile], packed);
    std::array<float, kMaxIndexQueries> best_scores;
    best_scores.fill(kNoScore);
    alignas(kLineBytes) std::array<float, kMaxProductRows * kSpanTokens> scores;
    const int begin = search.blocks.begin * index_.block_tokens;
    const int end = std::min(search.blocks.end * index_.block_tokens, tokens_of(*search.run, search.queries.end - 1));
    for (int first = begin - begin % kTileTokens; first < end; first += kSpanTokens) {
      for (int tile = 0; tile < row_tiles.count(); ++tile) {
        const Range rows = row_tiles[tile];
        score(*search.run->entry, packed, rows, {first, end}, scores.data());
        for (int row = rows.begin; row < rows.end; ++row) {
          pool(search, row, &scores[(row - rows.begin) * kSpanTokens], first, best_scores[row]);
        }
      }
    }
  }

  // From the searches of one range of queries.
  void choose(std::span<BlockSearch> searches, BlockSelection& selection) const {
    BlockSearch& first = searches.front();
    for (int row = 0; row < first.queries.size(); ++row) {
      BestBlocks& best = first.found[row];
      for (const BlockSearch& other : searches.subspan(1)) {
        for (const ScoredBlock block : other.found[row].blocks()) best.offer(block);
      }
      const int query = first.queries.begin + row;
      const Range certain{contested_blocks(*first.run, query), blocks_of(*first.run, query)};
      std::vector<int>& chosen = selection.blocks[first.run->row * heads_ + query];
      chosen.reserve(best.blocks().size() + certain.size());
      for (const ScoredBlock block : best.blocks()) chosen.push_back(block.block);
      std::ranges::sort(chosen);
      for (int block = certain.begin; block < certain.end; ++block) chosen.push_back(block);
    }
  }

 private:
  int tokens_of(const TokenRun& run, int query) const { return run.position + query / heads_ + 1; }
  int blocks_of(const TokenRun& run, int query) const { return ceil_div(tokens_of(run, query), index_.block_tokens); }

  // The first so many blocks compete by score, and the query sees all the others.
  int contested_blocks(const TokenRun& run, int query) const {
    const int blocks = blocks_of(run, query);
    return blocks > index_.kept_blocks ? blocks - index_.local_blocks : 0;
  }

  void pack(const BlockSearch& search, Range rows, std::byte* packed) const {
    products_.pack_tile(rows, index_.head_size, 1, packed + rows.begin * row_bytes_, [&](int row) {
      const int query = search.queries.begin + row;
      return queries_.row(search.run->row + query / heads_) + query % heads_ * index_.head_size;
    });
  }

  // Scores the first span of `tokens`. The first rows also fetch the next.
  void score(const BatchEntry& entry, const std::byte* packed, Range rows, Range tokens, float* scores) const {
    const int first = tokens.begin / kTileTokens;
    const int last = (tokens.end - 1) / kTileTokens;
    const int64_t bytes = block_bytes(products_.panel_dtype);
    const auto pair_at = [&](int tile) {
      return PanelPair{{keys_.at(entry, std::min(tile, last), 0), keys_.at(entry, std::min(tile + 1, last), 0)}, bytes};
    };
    for (int done = 0; done < kSpanTiles && first + done <= last; done += 2) {
      products_.multiply[rows.size()]({.rows = packed + rows.begin * row_bytes_,
                                       .columns = pair_at(first + done),
                                       .blocks = ceil_div(index_.head_size, kBlockTerms),
                                       .sums = scores + done * kTileTokens,
                                       .sums_stride = kSpanTokens,
                                       .prefetch = pair_at(first + done + kSpanTiles),
                                       .prefetch_bytes = rows.begin == 0 ? bytes : 0});
    }
  }

  // Takes a span of a row's scores, from token `first` on. `best_score` carries a block from one span to the next.
  void pool(BlockSearch& search, int row, const float* scores, int first, float& best_score) const {
    const int size = index_.block_tokens;
    const int query = search.queries.begin + row;
    const int blocks = std::min(search.blocks.end, contested_blocks(*search.run, query));
    const int end = std::min(blocks * size, tokens_of(*search.run, query));
    for (int token = std::max(first, search.blocks.begin * size); token < std::min(end, first + kSpanTokens);) {
      const int block = token / size;
      const int block_end = std::min((block + 1) * size, end);
      const int stop = std::min(block_end, first + kSpanTokens);
      best_score = std::max(best_score, kernels_.largest(scores + (token - first), stop - token));
      if (stop == block_end) search.found[row].offer({std::exchange(best_score, kNoScore), block});
      token = stop;
    }
  }

  const ProductKernels& products_;
  AttentionKernels kernels_;
  BlockIndex index_;
  int heads_;
  PartCells keys_;
  Tensor queries_;
  int row_bytes_;  // of a packed query
};

// What each row's index queries pick, as BlockIndex describes it.
BlockSelection select_blocks(Machine& machine, Scratch& scratch, const Attention& attention, PartCells index_keys,
                             std::span<const TokenRun> runs, Tensor index_queries) {
  const BlockIndex& index = attention.index;
  ESTAFET_CHECK(attention.window == 0 && index_queries.columns == attention.kv_heads * index.head_size);
  ESTAFET_CHECK(index.block_tokens > 0 && index.kept_blocks > 0 && index.local_blocks <= index.kept_blocks);
  const BlockSelector selector(machine, attention, index_keys, index_queries);
  std::vector<BlockSearch> searches = selector.plan(runs, machine.pool.size());
  auto* packed = scratch.reserve<std::byte>(machine.pool.size() * selector.scratch_bytes());
  machine.pool.run(count_of(searches), [&](int task, int thread) {
    selector.search(searches[task], packed + thread * selector.scratch_bytes());
  });

  BlockSelection selection{index.block_tokens};
  selection.blocks.resize(static_cast<size_t>(index_queries.rows) * attention.kv_heads);
  const auto is_first = [](const BlockSearch& search) { return search.blocks.begin == 0; };
  machine.pool.run(count_of(searches), [&](int task, int /*thread*/) {
    const auto first = searches.begin() + task;
    if (is_first(*first)) selector.choose({first, std::find_if(first + 1, searches.end(), is_first)}, selection);
  });
  return selection;
}

BlockSelection groups_and_tails(std::span<const TokenRun> runs, Tensor selection, int group_size, int kv_heads) {
  BlockSelection all{group_size};
  all.blocks.reserve(static_cast<size_t>(selection.rows) * kv_heads);
  for (const TokenRun& run : runs) {
    for (int token = 0; token < run.count; ++token) {
      const int32_t* groups = selection.row<int32_t>(run.row + token);
      std::vector<int> blocks(groups, std::find(groups, groups + selection.columns, -1));
      if (const int seen = run.position + token + 1; seen % group_size != 0) blocks.push_back(seen / group_size);
      all.blocks.insert(all.blocks.end(), kv_heads, blocks);
    }
  }
  return all;
}

class CpuSparseOps final : public SparseOps {
 public:
  explicit CpuSparseOps(Context& context) : context_(context) {}

  void write_index(const Attention& attention, Tensor index_keys) override {
    write_index_cells(context_.machine, attention, index_cells(context_.cache(), attention), context_.step, index_keys);
  }

  void attend(const Attention& attention, Rows rows, Tensor index_queries, Tensor queries, Tensor output) override {
    const std::span<const TokenRun> runs = context_.step.runs_of(rows);
    ESTAFET_CHECK(index_queries.rows == queries.rows);
    const PartCells keys = index_cells(context_.cache(), attention);
    const BlockSelection blocks =
        select_blocks(context_.machine, context_.scratch, attention, keys, runs, index_queries);
    attend_blocks(attention, runs, blocks, queries, output);
  }

  void attend_groups(const Attention& attention, Rows rows, Tensor selection, int group_size, Tensor queries,
                     Tensor output) override {
    const std::span<const TokenRun> runs = context_.step.runs_of(rows);
    ESTAFET_CHECK(selection.dtype == DType::kInt32 && selection.rows == queries.rows);
    attend_blocks(attention, runs, groups_and_tails(runs, selection, group_size, attention.kv_heads), queries, output);
  }

 private:
  void attend_blocks(const Attention& attention, std::span<const TokenRun> runs, const BlockSelection& blocks,
                     Tensor queries, Tensor output) {
    const LayerCells cells = attention_cells(context_.cache(), attention, context_.machine);
    run_attention(context_.machine, context_.scratch, attention, cells, runs, queries, output, &blocks);
  }

  Context& context_;
};

}  // namespace

std::unique_ptr<SparseOps> make_sparse_ops(Context& context) { return std::make_unique<CpuSparseOps>(context); }

}  // namespace estafet::cpu
