#include <algorithm>

#include "cuda/mixers/mixers.h"

namespace estafet::cuda {

static_assert(RecurrenceTile::kColumns == kStripColumns);

void GpuRecurrentOps::convolve(const Convolution& convolution, const Values& taps, const Values* bias, Tensor input,
                               Tensor output) {
  const StepPlan& plan = context_.plan;
  const std::vector<TokenRun>& runs = plan.runs(Rows::kAll);
  const int rows = plan.rows(Rows::kAll);
  const int channels = convolution.heads * convolution.head_size;
  const ConvolveArguments arguments{.input = float_matrix(input, rows, channels),
                                    .output = float_matrix(output, rows, channels),
                                    .cells = plan.cells(convolution.layer, convolution.name),
                                    .runs = plan.states(),
                                    .places = plan.places(),
                                    .weights = counted_floats(taps, convolution.taps * channels),
                                    .biases = bias != nullptr ? counted_floats(*bias, channels) : Global<const float>{},
                                    .run_count = count_of(runs),
                                    .rows = rows,
                                    .channels = channels,
                                    .head_size = convolution.head_size,
                                    .taps = convolution.taps,
                                    .dilation = convolution.dilation,
                                    .history = convolution.history(),
                                    .silu = convolution.silu};
  const auto passes_state = [&](const TokenRun& run) { return run.count > arguments.history; };
  const int row_tiles = std::ranges::any_of(runs, passes_state) ? ceil_div(rows, kConvolvedRows) : 0;
  context_.launch(kConvolve, blocks_for_columns(count_of(runs) + row_tiles, channels), 0, arguments);
}

void GpuRecurrentOps::delta_rule(const Recurrence& recurrence, const Decay& decay, const RecurrenceInput& input,
                                 Tensor strengths, Tensor output) {
  RecurArguments arguments = describe(recurrence, decay, input, output);
  arguments.strengths = float_matrix(strengths, output.rows, recurrence.heads);
  launch(arguments);
}

void GpuRecurrentOps::scan(const Recurrence& recurrence, const Decay& decay, const RecurrenceInput& input,
                           const Values& skips, Tensor output) {
  ESTAFET_CHECK(input.steps.columns == recurrence.heads);
  RecurArguments arguments = describe(recurrence, decay, input, output);
  arguments.skips = counted_floats(skips, recurrence.heads);
  launch(arguments);
}

void GpuRecurrentOps::gate(GateKind kind, Tensor gates, Tensor values) {
  context_.launch(kGateValues, blocks_for_columns(values.rows, values.columns), 0,
                  GateValuesArguments{.gates = float_matrix(gates, values.rows, values.columns),
                                      .values = matrix_of(values),
                                      .columns = values.columns,
                                      .by_gate = kind != GateKind::kSigmoid,
                                      .by_sigmoid = kind != GateKind::kPlain});
}

RecurArguments GpuRecurrentOps::describe(const Recurrence& recurrence, const Decay& decay, const RecurrenceInput& input,
                                         Tensor output) const {
  const StepPlan& plan = context_.plan;
  const int rows = plan.rows(Rows::kAll);
  const int keys = recurrence.key_heads * recurrence.key_size;
  const int values = recurrence.heads * recurrence.value_size;
  const int steps = input.steps.columns == recurrence.heads ? 1 : recurrence.key_size;
  ESTAFET_CHECK(recurrence.heads % recurrence.key_heads == 0);
  return {.queries = float_matrix(input.queries, rows, keys),
          .keys = float_matrix(input.keys, rows, keys),
          .values = float_matrix(input.values, rows, values),
          .steps = float_matrix(input.steps, rows, recurrence.heads * steps),
          .output = float_matrix(output, rows, values),
          .cells = plan.cells(recurrence.layer, kStatePart),
          .runs = plan.states(),
          .log_rates = counted_floats(*decay.log_rates, recurrence.heads),
          .biases = counted_floats(*decay.biases, input.steps.columns),
          .run_count = count_of(plan.runs(Rows::kAll)),
          .heads = recurrence.heads,
          .heads_per_key = recurrence.heads / recurrence.key_heads,
          .key_size = recurrence.key_size,
          .value_size = recurrence.value_size,
          .steps_per_head = steps,
          .least_step = decay.form.least_step,
          .most_step = decay.form.most_step,
          .lowest_log = decay.form.lowest_log.value_or(0),
          .has_lowest_log = decay.form.lowest_log.has_value()};
}

void GpuRecurrentOps::launch(const RecurArguments& arguments) const {
  const auto too_small = [&](const RecurrenceTile& tile) { return tile.key_size < arguments.key_size; };
  const auto variant = static_cast<int>(std::ranges::count_if(kRecurrenceTiles, too_small));
  const int blocks = arguments.run_count * arguments.heads * ceil_div(arguments.value_size, kStripColumns);
  context_.launch(kRecur + variant, blocks, kRecurrenceTiles.at(variant).shared_bytes(), arguments);
}

}  // namespace estafet::cuda
