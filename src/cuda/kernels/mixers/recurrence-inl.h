#pragma once

#include "cuda/kernels/mixers/common-inl.h"
#include "cuda/kernels/mixers/recurrent_arguments.h"

namespace estafet::cuda {

// The delta rule and Mamba2's scan, token by token in prompts too, so that no chunk changes a bit. A strip of the state
// stays in registers for a whole run. Columns never mix, and eight lanes of one warp share each, so a token needs no
// barrier.
template <int kTileIndex>
class Recur {
 public:
  using Arguments = RecurArguments;
  static constexpr int kThreads = kRowThreads;
  static constexpr int kLeastBlocks = kRecurrenceTiles[kTileIndex].key_size <= 128 ? 4 : 1;

  // Prompts come last in a step, and their blocks should start first.
  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const int strips = ceil_div(arguments.value_size, int{kColumns});
    const StateRun run = arguments.runs[arguments.run_count - 1 - block_index() / strips / arguments.heads];
    Recur(arguments, block_index() / strips % arguments.heads, block_index() % strips).advance(run);
  }

 private:
  static constexpr RecurrenceTile kTile = kRecurrenceTiles[kTileIndex];
  static constexpr int kKeySize = kTile.key_size;
  static constexpr int kColumns = RecurrenceTile::kColumns;
  static constexpr int kBurst = RecurrenceTile::kBurst;
  static constexpr int kTeam = 8;  // the lanes that share a pair of columns, or prepare a token
  static constexpr int kOwnRows = kKeySize / kTeam;
  static_assert(kThreads == kTeam * kColumns / 2 && kThreads == kTeam * kBurst);

  struct alignas(8) Pair {
    float left;
    float right;
  };

  struct alignas(16) Quad {
    float values[4];
  };

  struct Token {
    Quad key[kKeySize / 4];
    Quad query[kKeySize / 4];
    Quad decay[kKeySize / 4];
    Pair values[kColumns / 2];
    float strength;  // or the scan's step
    float padding[7];
  };
  static_assert(sizeof(Token) == kTile.token_floats() * sizeof(float));

  using State = Pair[kOwnRows];

  ESTAFET_DEVICE Recur(const Arguments& arguments, int head, int strip)
      : arguments_(arguments),
        head_(head),
        strip_(strip),
        rate_(natural_power(arguments.log_rates[head])),
        skip_(arguments.skips ? arguments.skips[head] : 0) {}

  static ESTAFET_DEVICE Token& token_at(int index) { return reinterpret_cast<Token*>(shared_memory())[index]; }
  static ESTAFET_DEVICE int team() { return thread_index() / kTeam; }
  static ESTAFET_DEVICE int member() { return thread_index() % kTeam; }
  // A team reads neighbouring quads of a key.
  static ESTAFET_DEVICE int quad_of(int own_row) { return own_row / 4 * kTeam + member(); }

  ESTAFET_DEVICE void advance(const StateRun& run) const {
    State state = {};
    if (run.position > 0) for_each_cached(run.page, state, [](Pair& own, Pair& cached) { own = cached; });
    const int count = run.saves[run.save_count - 1].tokens;
    int next_save = 0;
    SavedState save = run.saves[0];
    for (int first = 0; first < count; first += kBurst) {
      // A warp whose first token is past the end has nothing to prepare. In any other, all lanes take part in the sums.
      if (first + warp_index() * (kWarpSize / kTeam) < count) prepare(run.row + lesser(first + team(), count - 1));
      sync_block();
      for (int done = first; done < lesser(first + kBurst, count); ++done) {
        take_token(token_at(done - first), run.row + done, state);
        if (done + 1 < save.tokens) continue;
        for_each_cached(save.page, state, [](Pair& own, Pair& cached) { cached = own; });
        next_save = lesser(next_save + 1, run.save_count - 1);
        save = run.saves[next_save];
      }
      sync_block();
    }
  }

  template <typename Visit>
  ESTAFET_DEVICE void for_each_cached(int page, State& state, const Visit& visit) const {
    const Global<Pair> pairs =
        (state_cell(arguments_.cells, page, head_) + strip_ * arguments_.key_size * kColumns).template as<Pair>();
    ESTAFET_UNROLL
    for (int i = 0; i < kOwnRows; ++i) {
      const int row = 4 * quad_of(i) + i % 4;
      if (row < arguments_.key_size) visit(state[i], pairs[row * (kColumns / 2) + team()]);
    }
  }

  ESTAFET_DEVICE float step_of(float biased) const {
    const float softplus = fmaxf(biased, 0) + log1pf(natural_power(-fabsf(biased)));
    return fminf(arguments_.most_step, fmaxf(arguments_.least_step, softplus));
  }

  ESTAFET_DEVICE float decay_of(float biased) const {
    return natural_power(arguments_.has_lowest_log ? arguments_.lowest_log * sigmoid(rate_ * biased)
                                                   : -rate_ * step_of(biased));
  }

  // What lies past the end reads as zero.
  static ESTAFET_DEVICE void read_vector(Global<const float> vector, int size, float (&values)[kOwnRows]) {
    ESTAFET_UNROLL
    for (int i = 0; i < kOwnRows; ++i) values[i] = i * kTeam + member() < size ? vector[i * kTeam + member()] : 0;
  }

  static ESTAFET_DEVICE void write_vector(const float (&values)[kOwnRows], float factor, Quad* quads) {
    ESTAFET_UNROLL
    for (int i = 0; i < kOwnRows; ++i) reinterpret_cast<float*>(quads)[i * kTeam + member()] = values[i] * factor;
  }

  static ESTAFET_DEVICE float inverse_length(const float (&values)[kOwnRows]) {
    constexpr float kEpsilon = 1e-6F;
    float squares = 0;
    ESTAFET_UNROLL
    for (const float value : values) squares = fmaf(value, value, squares);
    return 1 / sqrtf(sum_of_lanes<kTeam>(squares) + kEpsilon);
  }

  // All loads come first, so that a burst waits for memory once.
  ESTAFET_DEVICE void prepare(int row) const {
    const int size = arguments_.key_size;
    const int first_key = head_ / arguments_.heads_per_key * size;
    const int steps = arguments_.steps_per_head;
    const Global<const float> step_inputs = floats_at(arguments_.steps, row, head_ * steps);
    const Global<const float> biases = arguments_.biases + head_ * steps;
    float key[kOwnRows];
    float query[kOwnRows];
    float decays[kOwnRows];
    float values[kColumns / kTeam];
    read_vector(floats_at(arguments_.keys, row, first_key), size, key);
    read_vector(floats_at(arguments_.queries, row, first_key), size, query);
    const float biased = step_inputs[0] + biases[0];
    ESTAFET_UNROLL
    for (int i = 0; i < kOwnRows; ++i) {
      decays[i] =
          i * kTeam + member() < steps ? (step_inputs + member())[i * kTeam] + (biases + member())[i * kTeam] : 0;
    }
    ESTAFET_UNROLL
    for (int i = 0; i < kColumns / kTeam; ++i) {
      const int column = strip_ * kColumns + i * kTeam + member();
      const bool exists = column < arguments_.value_size;
      values[i] = exists ? floats_at(arguments_.values, row, head_ * arguments_.value_size)[column] : 0;
    }
    const bool scans = static_cast<bool>(arguments_.skips);
    const float strength = scans ? step_of(biased) : sigmoid(floats_at(arguments_.strengths, row)[head_]);

    Token& token = token_at(team());
    const float of_head = decay_of(biased);
    ESTAFET_UNROLL
    for (int i = 0; i < kOwnRows; ++i) decays[i] = steps > 1 ? decay_of(decays[i]) : of_head;
    write_vector(decays, 1, token.decay);
    write_vector(key, scans ? 1 : inverse_length(key), token.key);
    write_vector(query, scans ? 1 : inverse_length(query) / sqrtf(static_cast<float>(size)), token.query);
    ESTAFET_UNROLL
    for (int i = 0; i < kColumns / kTeam; ++i) reinterpret_cast<float*>(token.values)[i * kTeam + member()] = values[i];
    if (member() == 0) token.strength = strength;
  }

  static ESTAFET_DEVICE Pair times_state(const Quad (&vector)[kOwnRows / 4], const State& state) {
    Pair sums[2] = {};  // two chains, which halves the wait for them
    ESTAFET_UNROLL
    for (int i = 0; i < kOwnRows; ++i) {
      const float factor = vector[i / 4].values[i % 4];
      sums[i % 2] = {fmaf(factor, state[i].left, sums[i % 2].left), fmaf(factor, state[i].right, sums[i % 2].right)};
    }
    return {sum_of_lanes<kTeam>(sums[0].left + sums[1].left), sum_of_lanes<kTeam>(sums[0].right + sums[1].right)};
  }

  ESTAFET_DEVICE void take_token(const Token& token, int row, State& state) const {
    Quad key[kOwnRows / 4];
    Quad query[kOwnRows / 4];
    ESTAFET_UNROLL
    for (int first = 0; first < kOwnRows; first += 4) {
      const Quad decay = token.decay[quad_of(first)];
      key[first / 4] = token.key[quad_of(first)];
      query[first / 4] = token.query[quad_of(first)];
      ESTAFET_UNROLL
      for (int i = 0; i < 4; ++i) {
        state[first + i] = {state[first + i].left * decay.values[i], state[first + i].right * decay.values[i]};
      }
    }
    const Pair value = token.values[team()];
    const Pair recalled = arguments_.skips ? Pair{} : times_state(key, state);
    const Pair change{(value.left - recalled.left) * token.strength, (value.right - recalled.right) * token.strength};
    ESTAFET_UNROLL
    for (int i = 0; i < kOwnRows; ++i) {
      const float factor = key[i / 4].values[i % 4];
      state[i] = {fmaf(factor, change.left, state[i].left), fmaf(factor, change.right, state[i].right)};
    }
    const Pair result = times_state(query, state);
    const int column = strip_ * kColumns + 2 * team() + member();
    if (member() >= 2 || column >= arguments_.value_size) return;
    floats_at(arguments_.output, row, head_ * arguments_.value_size)[column] =
        member() == 0 ? fmaf(skip_, value.left, result.left) : fmaf(skip_, value.right, result.right);
  }

  const Arguments& arguments_;
  int head_;
  int strip_;
  float rate_;
  float skip_;
};

}  // namespace estafet::cuda
