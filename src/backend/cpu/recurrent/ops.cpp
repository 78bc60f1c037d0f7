#include <algorithm>

#include "backend/cpu/context.h"
#include "backend/cpu/host_cache.h"
#include "backend/cpu/host_values.h"
#include "backend/cpu/recurrent/kernels.h"
#include "backend/recurrent_ops.h"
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

void check_recurrence(const Recurrence& shape, const RecurrenceInput& input, Tensor output, int rows) {
  const auto has_columns = [&](Tensor tensor, int columns) { return tensor.rows == rows && tensor.columns == columns; };
  const int keys = shape.key_heads * shape.key_size;
  const int values = shape.heads * shape.value_size;
  ESTAFET_CHECK(shape.heads % shape.key_heads == 0 && has_columns(input.queries, keys) &&
                has_columns(input.keys, keys));
  ESTAFET_CHECK(has_columns(input.values, values) && has_columns(output, values));
  ESTAFET_CHECK(has_columns(input.steps, shape.heads) || has_columns(input.steps, shape.heads * shape.key_size));
}

class CpuRecurrentOps final : public RecurrentOps {
 public:
  explicit CpuRecurrentOps(Context& context)
      : context_(context), kernels_(recurrent_kernels(context.machine.instructions.width)) {}

  void convolve(const Convolution& convolution, const Values& taps, const Values* bias, Tensor input,
                Tensor output) override {
    run_convolution(context_, convolution, taps, bias, input, output);
  }

  void delta_rule(const Recurrence& shape, const Decay& decay, const RecurrenceInput& input, Tensor strengths,
                  Tensor output) override {
    ESTAFET_CHECK(strengths.rows == output.rows && strengths.columns == shape.heads);
    const int64_t each = int64_t{kBurstTokens} * delta_workspace_floats(shape.key_size);
    float* workspaces = context_.scratch.reserve<float>(each * context_.machine.pool.size());
    for_each_burst(shape, decay, input, output, [&](const Burst& burst, int row, int head, int thread) {
      kernels_.delta_rule(burst, strengths.slice_rows(row, burst.output.rows).slice_columns(head, 1),
                          workspaces + thread * each);
    });
  }

  void scan(const Recurrence& shape, const Decay& decay, const RecurrenceInput& input, const Values& skips,
            Tensor output) override {
    ESTAFET_CHECK(input.steps.columns == shape.heads);
    const float* skip = floats_of(skips, shape.heads);
    for_each_burst(shape, decay, input, output, [&](const Burst& burst, int /*row*/, int head, int /*thread*/) {
      kernels_.scan(burst, skip[head]);
    });
  }

  void gate(GateKind kind, Tensor gates, Tensor values) override {
    ESTAFET_CHECK(gates.rows == values.rows && gates.columns == values.columns);
    for_each_row(context_.machine.pool, values.rows, values.columns,
                 [&](int row) { kernels_.gate(kind, gates.row(row), values.columns, values.row(row)); });
  }

 private:
  // Calls body(burst, its first row, head, thread), for each strip in the order of the tokens.
  template <typename Body>
  void for_each_burst(const Recurrence& shape, const Decay& decay, const RecurrenceInput& input, Tensor output,
                      const Body& body) {
    check_recurrence(shape, input, output, count_of(context_.step.tokens));
    const PartCells cells = context_.cache().cells(shape.layer, kStatePart);
    ESTAFET_CHECK(cells.heads() == shape.heads);
    const float* log_rates = floats_of(*decay.log_rates, shape.heads);
    const float* biases = floats_of(*decay.biases, input.steps.columns);
    const int steps = input.steps.columns / shape.heads;
    const std::vector<TokenRun>& runs = context_.step.runs;
    ThreadPool& pool = context_.machine.pool;
    // Strips of one head share work on each token, so they part only when heads are too few for the threads.
    const int head_strips = ceil_div(shape.value_size, kStripColumns);
    const EvenSplit pieces(head_strips, ceil_div(head_strips, ceil_div(2 * pool.size(), shape.heads)));

    // Neighbouring tasks are of different entries, so that each thread's run of tasks has a like share of a long
    // prompt.
    pool.run(shape.heads * pieces.count() * count_of(runs), [&](int task, int thread) {
      const int head = task / count_of(runs) / pieces.count();
      const Range strips = pieces[task / count_of(runs) % pieces.count()];
      const int first_key = head / (shape.heads / shape.key_heads) * shape.key_size;
      const int first_value = head * shape.value_size + strips.begin * kStripColumns;
      const int values = std::min(shape.value_size, strips.end * kStripColumns) - strips.begin * kStripColumns;
      const int strip_floats = shape.key_size * kStripColumns;
      const auto advance = [&](float* state, Range rows) {
        for (int row = rows.begin; row < rows.end; row += kBurstTokens) {
          const auto cut = [&](Tensor tensor, int first, int count) {
            return tensor.slice_rows(row, std::min(kBurstTokens, rows.end - row)).slice_columns(first, count);
          };
          const Burst burst{.input = {.queries = cut(input.queries, first_key, shape.key_size),
                                      .keys = cut(input.keys, first_key, shape.key_size),
                                      .values = cut(input.values, first_value, values),
                                      .steps = cut(input.steps, head * steps, steps)},
                            .output = cut(output, first_value, values),
                            .strips = state,
                            .form = decay.form,
                            .log_rate = log_rates[head],
                            .biases = biases + head * steps};
          body(burst, row, head, thread);
        }
      };
      advance_state(cells, runs[task % count_of(runs)], head, {strips.begin * strip_floats, strips.end * strip_floats},
                    advance);
    });
  }

  Context& context_;
  RecurrentKernels kernels_;
};

}  // namespace

std::unique_ptr<RecurrentOps> make_recurrent_ops(Context& context) {
  return std::make_unique<CpuRecurrentOps>(context);
}

}  // namespace estafet::cpu
