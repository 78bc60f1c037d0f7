#include "backend/cpu/recurrent/convolution.h"

#include <algorithm>

#include "backend/cpu/host_values.h"
#include "backend/cpu/recurrent/kernels.h"
#include "backend/cpu/state_cells.h"
#include "base/error.h"

namespace estafet::cpu {
namespace {

class ConvolutionRun {
 public:
  ConvolutionRun(Context& context, const Convolution& shape, Tensor input)
      : shape_(shape),
        cells_(context.cache().cells(shape.layer, shape.name)),
        kernel_(recurrent_kernels(context.machine.instructions.width).convolve),
        input_(input),
        zeros_(shape.head_size) {
    ESTAFET_CHECK(cells_.heads() == shape.heads);
  }

  // `earlier` is how many tokens of its entry come before the row.
  void convolve_row(const BatchEntry& entry, int row, int earlier, const float* weights, const float* bias,
                    float* output) const {
    const int size = shape_.head_size;
    const bool needs_state = earlier < shape_.history();
    ConvolutionTask task{.taps = shape_.taps,
                         .channels = needs_state ? size : input_.columns,
                         .weight_stride = input_.columns,
                         .silu = shape_.silu};
    for (int first = 0; first < input_.columns; first += task.channels) {
      const float* state = needs_state ? starting_state(cells_, entry, first / size) : nullptr;
      for (int tap = 0; tap < shape_.taps; ++tap) {
        const int back = shape_.history() - tap * shape_.dilation;
        if (back <= earlier) {
          task.inputs[tap] = input_at(row - back, first);
        } else {
          task.inputs[tap] = state != nullptr ? state + (shape_.history() + earlier - back) * size : zeros_.data();
        }
      }
      task.weights = weights + first;
      task.bias = bias != nullptr ? bias + first : nullptr;
      task.output = output + first;
      kernel_(task);
    }
  }

  void save_inputs(const TokenRun& run) const {
    const int size = shape_.head_size;
    const int history = shape_.history();
    for (int head = 0; head < shape_.heads; ++head) {
      advance_state(cells_, run, head, {0, history * size}, [&](float* state, Range rows) {
        const int fresh = std::min(rows.size(), history);
        std::shift_left(state, state + history * size, fresh * size);
        for (int back = fresh; back > 0; --back) {
          std::copy_n(input_at(rows.end - back, head * size), size, state + (history - back) * size);
        }
      });
    }
  }

 private:
  const float* input_at(int row, int column) const { return input_.row(row) + column; }

  const Convolution& shape_;
  PartCells cells_;
  decltype(RecurrentKernels::convolve) kernel_;
  Tensor input_;
  std::vector<float> zeros_;
};

}  // namespace

void run_convolution(Context& context, const Convolution& convolution, const Values& taps, const Values* bias,
                     Tensor input, Tensor output) {
  const Step& step = context.step;
  const float* weights = floats_of(taps, convolution.taps * input.columns);
  const float* biases = bias != nullptr ? floats_of(*bias, input.columns) : nullptr;
  ESTAFET_CHECK(input.rows == count_of(step.tokens) && output.rows == input.rows);
  ESTAFET_CHECK(input.columns == convolution.heads * convolution.head_size && output.columns == input.columns);

  const ConvolutionRun run(context, convolution, input);
  context.machine.pool.run(count_of(step.tile_runs), [&](int task, int /*thread*/) {
    const TokenRun& tile = step.tile_runs[task];
    for (int token = 0; token < tile.count; ++token) {
      const int row = tile.row + token;
      run.convolve_row(*tile.entry, row, tile.position + token - tile.entry->position, weights, biases,
                       output.row(row));
    }
  });
  context.machine.pool.run(count_of(step.runs), [&](int task, int /*thread*/) { run.save_inputs(step.runs[task]); });
}

}  // namespace estafet::cpu
