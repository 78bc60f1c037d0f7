#pragma once

#include "backend/float8_code.h"
#include "cuda/kernels/attention-inl.h"
#include "cuda/kernels/mixers/common-inl.h"
#include "cuda/kernels/mixers/latent_arguments.h"

// The kernels that make the cache's plain rows.
namespace estafet::cuda {

struct WriteRows {
  using Arguments = WriteRowsArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const int token = task_of_warp();
    if (token >= arguments.tokens || (arguments.positions[token] + 1) % arguments.tokens_per_row != 0) return;
    const Global<uint32_t> cell = cell_of(arguments.cells, arguments.cells.tables[arguments.places[token].entry],
                                          arguments.positions[token] / arguments.tokens_per_row, 0)
                                      .as<uint32_t>();
    const int quads = round_up(arguments.size, int{kCellBlockElements}) / 4;
    constexpr int kOwnQuads = ceil_div(RowAttentionTile{}.most_key_size(), 4 * kWarpSize);
    float values[kOwnQuads][4];
    uint32_t largest = 0;
    ESTAFET_UNROLL
    for (int i = 0; i < 4 * kOwnQuads; ++i) {
      const int element = 4 * (i / 4 * kWarpSize + lane_index()) + i % 4;
      values[i / 4][i % 4] = element < arguments.size ? floats_at(arguments.values, token)[element] : 0;
      largest = greater(largest, static_cast<uint32_t>(magnitude_bits(values[i / 4][i % 4])));
    }
    const int32_t bias = arguments.float8 ? float8_bias(static_cast<int32_t>(largest_of_lanes<kWarpSize>(largest))) : 0;
    ESTAFET_UNROLL
    for (int i = 0; i < kOwnQuads; ++i) {
      const int quad = i * kWarpSize + lane_index();
      if (quad >= quads) continue;
      if (!arguments.float8) {
        cell.as<ElementQuad>()[quad] = {pack_bfloat16(values[i][0], values[i][1]),
                                        pack_bfloat16(values[i][2], values[i][3])};
        continue;
      }
      uint32_t codes = 0;
      ESTAFET_UNROLL
      for (unsigned byte = 0; byte < 4; ++byte) codes |= uint32_t{float8_code(values[i][byte], bias)} << 8 * byte;
      cell[quad] = codes;
    }
    if (arguments.float8 && lane_index() == 0) cell[quads] = float8_scale_word(bias);
  }
};

// One element of a pooled row: a softmax that tokens join one by one. It depends only on the row's own tokens and on
// the state that the run starts from, so each row and each save is made by a thread of its own.
class RunningMean {
 public:
  // Of row `index`, after `tokens` tokens of the sequence.
  ESTAFET_DEVICE RunningMean(const PoolArguments& arguments, const StateRun& run, int column, int index, int tokens) {
    const int ratio = arguments.tokens_per_row;
    const int size = static_cast<int>(arguments.size);
    const int first = greater(index + 1 - arguments.spans, 0) * ratio;
    if (first < run.position) {
      const Global<const float> saved = place_in(arguments, run.page, column, index);
      peak_ = saved[0];
      total_ = saved[kPoolStripColumns];
      sum_ = saved[2 * kPoolStripColumns];
    }
    for (int position = greater(first, run.position); position < tokens; position += kBatch) {
      float values[kBatch];
      float scores[kBatch];
      ESTAFET_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int own = lesser(position + i, tokens - 1);
        const int row = run.row + own - run.position;
        const int at = (own >= index * ratio ? arguments.spans - 1 : 0) * size + column;
        values[i] = floats_at(arguments.values, row)[at];
        scores[i] = arguments.biases ? floats_at(arguments.gates, row)[at] +
                                           arguments.biases[own % ratio * arguments.spans * size + at]
                                     : 0;
      }
      ESTAFET_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (position + i < tokens) add(scores[i] * kLog2E, values[i]);
      }
    }
  }

  // Rows that overlap take the two pools of a strip in turns.
  static ESTAFET_DEVICE Global<float> place_in(const PoolArguments& arguments, int page, int column, int index) {
    const int pool = column / kPoolStripColumns * arguments.spans + index % arguments.spans;
    return state_cell(arguments.cells, page, 0) + (pool * 3 * kPoolStripColumns + column % kPoolStripColumns);
  }

  ESTAFET_DEVICE float mean() const { return sum_ / total_; }

  ESTAFET_DEVICE void save(Global<float> place) const {
    place[0] = peak_;
    place[kPoolStripColumns] = total_;
    place[2 * kPoolStripColumns] = sum_;
  }

 private:
  static constexpr int kBatch = 8;  // tokens whose loads are in flight

  ESTAFET_DEVICE void add(float score, float value) {
    const float peak = fmaxf(peak_, score);
    const float kept = power_of_two(peak_ - peak);
    const float weight = power_of_two(score - peak);
    peak_ = peak;
    total_ = fmaf(total_, kept, weight);
    sum_ = fmaf(sum_, kept, weight * value);
  }

  float peak_ = kNoPeak;
  float total_ = 0;
  float sum_ = 0;
};

struct FinishPools {
  using Arguments = PoolArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const auto [row, column] = ThreadPlace(static_cast<int>(arguments.size));
    const StateRun run = arguments.runs[arguments.places[row].entry];
    const int tokens = run.position + row - run.row + 1;
    if (column >= arguments.size || tokens % arguments.tokens_per_row != 0) return;
    floats_at(arguments.finished, row)[column] =
        RunningMean(arguments, run, column, tokens / arguments.tokens_per_row - 1, tokens).mean();
  }
};

// After FinishPools, whose state it may overwrite.
struct SavePools {
  using Arguments = PoolArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const auto [entry, column] = ThreadPlace(static_cast<int>(arguments.size));
    if (column >= round_up(arguments.size, int64_t{kPoolStripColumns})) return;
    const StateRun run = arguments.runs[entry];
    for (int each = 0; each < run.save_count * arguments.spans; ++each) {
      const SavedState save = run.saves[each / arguments.spans];
      const int tokens = run.position + save.tokens;
      const int index = (tokens - 1) / arguments.tokens_per_row + each % arguments.spans;
      const Global<float> place = RunningMean::place_in(arguments, save.page, column, index);
      if (column < arguments.size) {
        RunningMean(arguments, run, column, index, tokens).save(place);
      } else {
        place[0] = place[kPoolStripColumns] = place[2 * kPoolStripColumns] = 0;
      }
    }
  }
};

struct CopyHeadEnds {
  using Arguments = CopyHeadEndsArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const auto [row, column] = ThreadPlace(arguments.heads * arguments.copied);
    const int head = column / arguments.copied;
    if (head >= arguments.heads) return;
    const int back = arguments.copied - column % arguments.copied;
    store(arguments.output, row, (head + 1) * arguments.output_size - back,
          load(arguments.input, row, (head + 1) * arguments.input_size - back));
  }
};

struct CenterRows {
  using Arguments = CenterRowsArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    if (task_of_warp() >= arguments.rows) return;
    const Global<float> row = floats_at(arguments.values, task_of_warp());
    const auto mean_of = [&](const auto& term) {
      float sum = 0;
      for (int i = lane_index(); i < arguments.size; i += kWarpSize) sum += term(row[i]);
      return sum_of_lanes<kWarpSize>(sum) / static_cast<float>(arguments.size);
    };
    const float mean = mean_of([](float value) { return value; });
    const float variance = mean_of([&](float value) { return (value - mean) * (value - mean); });
    const float factor = 1 / sqrtf(variance + arguments.epsilon);
    for (int i = lane_index(); i < arguments.size; i += kWarpSize) {
      row[i] = (row[i] - mean) * factor * arguments.gains[i] + arguments.biases[i];
    }
  }
};

}  // namespace estafet::cuda
