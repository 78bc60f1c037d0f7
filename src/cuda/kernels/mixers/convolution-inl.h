#pragma once

#include "cuda/kernels/mixers/common-inl.h"
#include "cuda/kernels/mixers/recurrent_arguments.h"

namespace estafet::cuda {

// A thread for each channel. Only a run's own thread touches its state, which is why that can be overwritten in place:
// it makes the outputs that need the state, and then the saves. Other threads make the rest of a prompt's.
class Convolve {
 public:
  using Arguments = ConvolveArguments;
  static constexpr int kThreads = kRowThreads;
  static constexpr int kLeastBlocks = 6;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const ThreadPlace place(arguments.channels);
    if (place.column >= arguments.channels) return;
    if (place.row < arguments.run_count) {
      start_and_save(arguments, arguments.runs[place.row], place.column);
      return;
    }
    const auto input = [&](int row) { return floats_at(arguments.input, greater(row, 0))[place.column]; };
    const auto is_past_state = [&](int row) {
      return row - arguments.runs[arguments.places[row].entry].row >= arguments.history;
    };
    convolve(arguments, (place.row - arguments.run_count) * kConvolvedRows, arguments.rows, place.column, input,
             is_past_state);
  }

 private:
  template <typename Input, typename Wanted>
  static ESTAFET_DEVICE void convolve(const Arguments& arguments, int first, int end, int channel, const Input& input,
                                      const Wanted& wanted) {
    float sums[kConvolvedRows];
    bool stored[kConvolvedRows];
    ESTAFET_UNROLL
    for (int i = 0; i < kConvolvedRows; ++i) {
      sums[i] = arguments.biases ? arguments.biases[channel] : 0;
      stored[i] = first + i < end && wanted(first + i);
    }
    for (int tap = 0; tap < arguments.taps; ++tap) {
      const float weight = arguments.weights[int64_t{tap} * arguments.channels + channel];
      const int back = arguments.history - tap * arguments.dilation;
      ESTAFET_UNROLL
      for (int i = 0; i < kConvolvedRows; ++i) {
        if (first + i < end) sums[i] = fmaf(weight, input(first + i - back), sums[i]);
      }
    }
    ESTAFET_UNROLL
    for (int i = 0; i < kConvolvedRows; ++i) {
      if (stored[i]) {
        floats_at(arguments.output, first + i)[channel] = sums[i] * (arguments.silu ? sigmoid(sums[i]) : 1);
      }
    }
  }

  static ESTAFET_DEVICE void start_and_save(const Arguments& arguments, const StateRun run, int channel) {
    const int size = arguments.head_size;
    const int history = arguments.history;
    const auto column_in = [&](int page) { return state_cell(arguments.cells, page, channel / size) + channel % size; };
    const auto input = [&](int row) {
      const bool is_saved = row < run.row && run.position > 0;
      const float value = (is_saved ? column_in(run.page) + int64_t{history + row - run.row} * size
                                    : floats_at(arguments.input, greater(row, run.row), channel))[0];
      return is_saved || row >= run.row ? value : 0;
    };
    const int end = run.row + lesser(run.saves[run.save_count - 1].tokens, history);
    for (int first = run.row; first < end; first += kConvolvedRows) {
      convolve(arguments, first, end, channel, input, [](int /*row*/) { return true; });
    }
    for (int index = 0; index < run.save_count; ++index) {
      const SavedState save = run.saves[index];
      for (int line = 0; line < history; ++line) {
        column_in(save.page)[int64_t{line} * size] = input(run.row + save.tokens - history + line);
      }
    }
  }
};

struct GateValues {
  using Arguments = GateValuesArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const ThreadPlace place(static_cast<int>(arguments.columns));
    if (place.column >= arguments.columns) return;
    const float gate = load(arguments.gates, place.row, place.column);
    const float value = load(arguments.values, place.row, place.column) * (arguments.by_gate ? gate : 1);
    store(arguments.values, place.row, place.column, value * (arguments.by_sigmoid ? sigmoid(gate) : 1));
  }
};

}  // namespace estafet::cuda
