#pragma once

#include "cuda/kernels/mixers/row_reading-inl.h"
#include "cuda/kernels/ranking-inl.h"

// An indexer's scores, and the choice of the best. The order of the terms inside a matrix instruction is free, so a
// lane takes elements 4q to 4q + 3 of each block of queries and keys alike, where q = lane % 4.
namespace estafet::cuda {

// A block for each kMmaColumns heads of each row.
struct PackIndexQueries {
  using Arguments = SelectArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const int groups = ceil_div(arguments.heads, int{kMmaColumns});
    const int blocks = ceil_div(arguments.size, int{kMmaDepth});
    const int head = block_index() % groups * kMmaColumns + lane_index() / kLanesPerRow;
    const Global<const float> query = floats_at(arguments.queries, block_index() / groups, head * arguments.size);
    for (int block = warp_index(); block < blocks; block += kRowWarps) {
      const auto element = [&](int i) {
        const int index = block * kMmaDepth + 4 * (lane_index() % kLanesPerRow) + i;
        return head < arguments.heads && index < arguments.size ? query[index] : 0;
      };
      arguments.packed[(int64_t{block_index()} * blocks + block) * kWarpSize + lane_index()] = {
          pack_bfloat16(element(0), element(1)), pack_bfloat16(element(2), element(3))};
    }
  }
};

// Each warp keeps 32 keys in registers while the queries of a tile pass over them. The grid is fixed and the count of
// pieces is read here, so that one graph serves every context length.
template <int kSizeIndex>
class ScoreRows {
 public:
  using Arguments = SelectArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const ScoreTile last = arguments.tiles[arguments.tile_count - 1];
    for (int piece = block_index(); piece < last.first_piece + last.pieces; piece += block_count()) {
      const ScoreTile tile = tile_with_piece(arguments.tiles, arguments.tile_count, piece);
      const int first = (piece - tile.first_piece) * kScoredRows + warp_index() * kWarpSize;
      if (first >= arguments.form.rows_at(tile.position + tile.tokens - 1)) continue;
      Keys keys;
      if (arguments.encoding == RowEncoding::kPlain) {
        load_keys<RowEncoding::kPlain>(arguments, tile, first, keys);
      } else if (arguments.encoding == RowEncoding::kPlainFloat8) {
        load_keys<RowEncoding::kPlainFloat8>(arguments, tile, first, keys);
      } else {
        load_keys<RowEncoding::kTile>(arguments, tile, first, keys);
      }
      for (int token = 0; token < tile.tokens; ++token) score(arguments, tile, token, first, keys);
    }
  }

 private:
  static constexpr int kMostBlocks = kIndexHeadSizes[kSizeIndex] / kMmaDepth;
  static constexpr int kOwnKeys = 4;  // of a lane, eight apart

  using Keys = uint32_t[kOwnKeys / 2][kMostBlocks][4];

  static ESTAFET_DEVICE int key_of(int i) { return i * (kMmaRows / 2) + lane_index() / kLanesPerRow; }

  // Rows that do not exist yet repeat the last that does.
  template <RowEncoding kEncoding>
  static ESTAFET_DEVICE void load_keys(const Arguments& arguments, const ScoreTile& tile, int first, Keys& keys) {
    const int blocks = ceil_div(arguments.size, int{kMmaDepth});
    const int last = arguments.form.rows_at(tile.position + tile.tokens - 1) - 1;
    ESTAFET_UNROLL
    for (int i = 0; i < kOwnKeys; ++i) {
      const KeyReader<kEncoding> key(
          vector_of(arguments.keys, kEncoding == RowEncoding::kTile, tile.entry, lesser(first + key_of(i), last), 0),
          blocks);
      ESTAFET_UNROLL
      for (int block = 0; block < kMostBlocks; ++block) {
        const ElementQuad quad = key[4 * lesser(block, blocks - 1) + lane_index() % kLanesPerRow];
        keys[i / 2][block][i % 2] = quad.low;
        keys[i / 2][block][2 + i % 2] = quad.high;
      }
    }
  }

  static ESTAFET_DEVICE void score(const Arguments& arguments, const ScoreTile& tile, int token, int first,
                                   const Keys& keys) {
    const SelectionForm& form = arguments.form;
    const int rows = form.rows_at(tile.position + token) - first;
    if (rows <= 0 || form.candidates_at(tile.position + token) <= form.kept) return;
    const int blocks = ceil_div(arguments.size, int{kMmaDepth});
    const int groups = ceil_div(arguments.heads, int{kMmaColumns});
    const int64_t row = tile.first_row + token;
    const Global<float> scores = arguments.scores + (tile.first_score + token * form.lists * tile.stride);
    float totals[kOwnKeys] = {};
    for (int group = 0; group < groups; ++group) {
      const Global<const ElementQuad> packed =
          arguments.packed + ((row * groups + group) * blocks * kWarpSize + lane_index());
      ElementQuad queries[kMostBlocks];
      ESTAFET_UNROLL
      for (int block = 0; block < kMostBlocks; ++block) queries[block] = packed[lesser(block, blocks - 1) * kWarpSize];
      float products[kOwnKeys / 2][4] = {};
      ESTAFET_UNROLL
      for (int block = 0; block < kMostBlocks; ++block) {
        if (block >= blocks) continue;
        const ElementQuad query = queries[block];
        multiply_add(products[0], keys[0][block], query.low, query.high);
        multiply_add(products[1], keys[1][block], query.low, query.high);
      }
      ESTAFET_UNROLL
      for (int side = 0; side < 2; ++side) {
        const int head = group * kMmaColumns + 2 * (lane_index() % kLanesPerRow) + side;
        const float own[kOwnKeys] = {products[0][side], products[0][2 + side], products[1][side],
                                     products[1][2 + side]};
        if (form.per_head) {
          write_head(form, own, first, rows, head < arguments.heads ? scores + head * tile.stride : Global<float>{});
        } else if (head < arguments.heads) {
          const float weight = arguments.weights.data ? floats_at(arguments.weights, row)[head] : 1;
          ESTAFET_UNROLL
          for (int i = 0; i < kOwnKeys; ++i) totals[i] = fmaf(weight, fmaxf(own[i], 0), totals[i]);
        }
      }
    }
    if (form.per_head) return;
    ESTAFET_UNROLL
    for (int i = 0; i < kOwnKeys; ++i) {
      const float total = sum_of_lanes<kLanesPerRow>(totals[i]);
      if (lane_index() % kLanesPerRow == i && key_of(i) < rows) scores[first + key_of(i)] = total;
    }
  }

  // `scores` is null for a head that does not exist.
  static ESTAFET_DEVICE void write_head(const SelectionForm& form, const float (&own)[kOwnKeys], int first, int rows,
                                        Global<float> scores) {
    const bool pools = form.rows_per_score() > 1;
    float best = kMinusInfinity;
    ESTAFET_UNROLL
    for (int i = 0; i < kOwnKeys; ++i) {
      if (key_of(i) >= rows) continue;
      best = fmaxf(best, own[i]);
      if (scores && !pools) scores[first + key_of(i)] = own[i];
    }
    if (!pools) return;
    ESTAFET_UNROLL
    for (int mask = kLanesPerRow; mask < kWarpSize; mask *= 2) best = fmaxf(best, exchange_lanes(best, mask));
    if (scores && lane_index() < kLanesPerRow) scores[first / kWarpSize] = best;
  }
};

// A block for each list of each token. It finds the least score that is kept, digit by digit, and then lists the kept
// candidates in ascending order. It only counts, so no result depends on the order of the threads.
class KeepBest {
 public:
  using Arguments = SelectArguments;
  static constexpr int kThreads = kKeepBestThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const SelectionForm& form = arguments.form;
    const int list = block_index() % form.lists;
    const int token = block_index() / form.lists % arguments.most_tokens;
    const ScoreTile tile = arguments.tiles[block_index() / form.lists / arguments.most_tokens];
    if (token >= tile.tokens) return;
    const Global<int32_t> chosen =
        arguments.selection + (int64_t{tile.first_row + token} * arguments.selection_stride + list * form.kept);
    const int position = tile.position + token;
    const int first = lesser(tile.first_seen, position);
    const int candidates = form.candidates_at(position) - first;
    const int wanted = candidates > form.kept ? form.kept - form.local : 0;
    const int contested = candidates > form.kept ? candidates - form.local : 0;
    for (int column = wanted + thread_index(); column < form.kept; column += kThreads) {
      const int candidate = contested + column - wanted;
      chosen[column] = candidate < candidates ? first + candidate : -1;
    }
    if (wanted == 0) return;
    const KeepBest search(arguments.scores + (tile.first_score + (token * form.lists + list) * tile.stride + first),
                          form.scores_at(position) - first, form.candidate_rows / form.rows_per_score(), contested);
    search.list_kept(search.find_cutoff(wanted), first, chosen);
  }

 private:
  static constexpr int kWarps = kThreads / kWarpSize;
  static constexpr int kDigitBits = 11;
  static constexpr int kDigits = 1 << kDigitBits;
  static constexpr int kOwnDigits = kDigits / kThreads;
  static constexpr int kBatch = 8;  // loads in flight

  // All candidates above `key` are kept, and the first `ties` that have it.
  struct Cutoff {
    uint32_t key;
    uint32_t ties;
  };

  struct Shared {
    uint32_t histogram[kDigits];
    uint32_t of_warps[kWarps];
    Cutoff cutoff;
  };
  static_assert(sizeof(Shared) <= kKeepBestSharedBytes);

  ESTAFET_DEVICE KeepBest(Global<const float> scores, int score_count, int scores_per_candidate, int candidates)
      : scores_(scores),
        score_count_(score_count),
        scores_per_candidate_(scores_per_candidate),
        candidates_(candidates) {}

  static ESTAFET_DEVICE Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }

  // Calls use(candidate, key) for some candidates, in ascending order. NaN is the lowest score.
  template <typename Use>
  ESTAFET_DEVICE void for_each(int begin, int end, int step, const Use& use) const {
    for (int first = begin; first < end; first += kBatch * step) {
      float best[kBatch];
      ESTAFET_UNROLL
      for (float& each : best) each = kMinusInfinity;
      for (int offset = 0; offset < scores_per_candidate_; ++offset) {
        ESTAFET_UNROLL
        for (int i = 0; i < kBatch; ++i) {
          best[i] =
              fmaxf(best[i], scores_[lesser((first + i * step) * scores_per_candidate_ + offset, score_count_ - 1)]);
        }
      }
      ESTAFET_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * step < end) use(first + i * step, static_cast<uint32_t>(rank_key(best[i], 0) >> 32U));
      }
    }
  }

  // The sum over the threads before this one.
  static ESTAFET_DEVICE uint32_t sum_before(uint32_t value) {
    uint32_t before = 0;
    ESTAFET_UNROLL
    for (int mask = 1; mask < kWarpSize; mask *= 2) {
      const uint32_t other = exchange_lanes(value, mask);
      before += (lane_index() & mask) != 0 ? other : 0;
      value += other;
    }
    sync_block();
    if (lane_index() == 0) shared().of_warps[warp_index()] = value;
    sync_block();
    for (int warp = 0; warp < warp_index(); ++warp) before += shared().of_warps[warp];
    return before;
  }

  ESTAFET_DEVICE Cutoff find_cutoff(int wanted) const {
    Cutoff cutoff{0, static_cast<uint32_t>(wanted)};
    const auto own_digit = [](int i) { return kDigits - 1 - thread_index() * kOwnDigits - i; };
    for (int known_bits = 0; known_bits < 32; known_bits += kDigitBits) {
      for (int i = 0; i < kOwnDigits; ++i) shared().histogram[own_digit(i)] = 0;
      sync_block();
      for_each(thread_index(), candidates_, kThreads, [&](int /*candidate*/, uint32_t key) {
        if (known_bits > 0 && (key ^ cutoff.key) >> (32 - known_bits) != 0) return;
        atomic_add(shared().histogram[key << known_bits >> (32 - kDigitBits)], 1);
      });
      sync_block();
      uint32_t own = 0;
      for (int i = 0; i < kOwnDigits; ++i) own += shared().histogram[own_digit(i)];
      uint32_t ahead = sum_before(own);
      for (int i = 0; i < kOwnDigits; ++i) {
        const uint32_t count = shared().histogram[own_digit(i)];
        if (ahead < cutoff.ties && cutoff.ties <= ahead + count) {
          const uint32_t digit = static_cast<uint32_t>(own_digit(i)) << (32 - kDigitBits) >> known_bits;
          shared().cutoff = {cutoff.key | digit, cutoff.ties - ahead};
        }
        ahead += count;
      }
      sync_block();
      cutoff = shared().cutoff;
    }
    return cutoff;
  }

  ESTAFET_DEVICE void list_kept(Cutoff cutoff, int first, Global<int32_t> chosen) const {
    const int share = ceil_div(candidates_, int{kThreads});
    const int begin = thread_index() * share;
    const int end = lesser(begin + share, candidates_);
    uint32_t above = 0;
    uint32_t ties = 0;
    for_each(begin, end, 1, [&](int /*candidate*/, uint32_t key) {
      above += key > cutoff.key ? 1 : 0;
      ties += key == cutoff.key ? 1 : 0;
    });
    above = sum_before(above);
    ties = sum_before(ties);
    for_each(begin, end, 1, [&](int candidate, uint32_t key) {
      if (key > cutoff.key || (key == cutoff.key && ties < cutoff.ties)) {
        chosen[above + lesser(ties, cutoff.ties)] = first + candidate;
      }
      above += key > cutoff.key ? 1 : 0;
      ties += key == cutoff.key ? 1 : 0;
    });
  }

  Global<const float> scores_;
  int score_count_;
  int scores_per_candidate_;
  int candidates_;
};

}  // namespace estafet::cuda
