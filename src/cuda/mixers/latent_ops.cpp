#include <numbers>

#include "cuda/mixers/mixers.h"

namespace estafet::cuda {

static_assert(kPoolStripColumns == kPooledColumns);

void GpuLatentOps::write(const LatentPart& part, Tensor values) {
  const StepPlan& plan = context_.plan;
  ESTAFET_CHECK(part.size <= RowAttentionTile{}.most_key_size());
  context_.launch(kWriteRows, blocks_for_warps(values.rows), 0,
                  WriteRowsArguments{.values = float_matrix(values, plan.rows(Rows::kAll), part.size),
                                     .cells = cells_of(part),
                                     .positions = plan.positions(),
                                     .places = plan.places(),
                                     .tokens = values.rows,
                                     .size = part.size,
                                     .tokens_per_row = part.tokens_per_row,
                                     .float8 = context_.format.float8});
}

void GpuLatentOps::pool(const Pooling& pooling, Tensor values, Tensor gates) {
  const StepPlan& plan = context_.plan;
  const LatentPart& part = pooling.part;
  const int tokens = plan.rows(Rows::kAll);
  context_.queue.reserve(finished_, sizeof(float) * tokens * part.size);
  const Tensor finished{finished_.data(), DType::kFloat32, tokens, part.size, part.size};
  PoolArguments arguments{.values = float_matrix(values, tokens, pooling.spans() * part.size),
                          .finished = matrix_of(finished),
                          .cells = plan.cells(part.layer, state_part(pooling).name),
                          .runs = plan.states(),
                          .places = plan.places(),
                          .size = part.size,
                          .tokens_per_row = part.tokens_per_row,
                          .spans = pooling.spans()};
  if (pooling.biases != nullptr) {
    arguments.gates = float_matrix(gates, tokens, values.columns);
    arguments.biases = counted_floats(*pooling.biases, part.tokens_per_row * values.columns);
  }
  context_.launch(kFinishPools, blocks_for_columns(tokens, part.size), 0, arguments);
  context_.launch(kSavePools, blocks_for_columns(count_of(plan.runs(Rows::kAll)), part.size), 0, arguments);
  context_.heads.rotate(pooling.rotation, finished, /*lag=*/part.tokens_per_row - 1);
  write(part, finished);
}

void GpuLatentOps::attend(const LatentAttention& attention, Rows rows, Tensor queries, Tensor output) {
  RowAttentionArguments arguments{.encoding = encoding(),
                                  .list_count = count_of(attention.sources),
                                  .group = attention.heads,
                                  .key_size = attention.sources.at(0).part.size,
                                  .value_size = attention.value_size,
                                  .scale = attention.scale * std::numbers::log2e_v<float>};
  ESTAFET_CHECK(arguments.list_count <= kMostRowLists && arguments.value_size <= arguments.key_size);
  if (attention.sinks != nullptr) arguments.sinks = counted_floats(*attention.sinks, attention.heads);
  for (int index = 0; index < arguments.list_count; ++index) {
    const auto& [part, selection, group_size, tail] = attention.sources[index];
    ESTAFET_CHECK(part.size == arguments.key_size && (selection.columns == 0 || selection.rows == queries.rows));
    arguments.lists[index] = list_of_rows(
        cells_of(part),
        {.tokens_per_row = part.tokens_per_row, .window = part.window, .group_size = group_size, .tail = tail},
        selection);
  }
  attention_.attend(arguments, rows, queries, output);
}

void GpuLatentOps::project_heads(std::span<const std::unique_ptr<Linear>> matrices, Tensor input, Tensor output) {
  const auto& first = static_cast<const DeviceLinear&>(*matrices.front());
  const int heads = count_of(matrices);
  const int copied = input.columns / heads - first.inputs;
  ESTAFET_CHECK(copied >= 0 && input.rows == output.rows && output.columns == heads * (first.outputs + copied));
  context_.launch(kCopyHeadEnds, blocks_for_columns(input.rows, heads * copied), 0,
                  CopyHeadEndsArguments{matrix_of(input), matrix_of(output), heads, copied, first.inputs + copied,
                                        first.outputs + copied});
  context_.products.run_heads(matrices, input, output);
}

void GpuLatentOps::select(const LatentPart& keys, Rows rows, Tensor queries, Tensor weights, Tensor selection) {
  ESTAFET_CHECK(keys.window == 0 && selection.columns > 0);
  SelectArguments arguments{.keys = cells_of(keys),
                            .form = {.tokens_per_row = keys.tokens_per_row, .kept = selection.columns},
                            .encoding = encoding(),
                            .size = keys.size};
  if (weights.columns > 0) arguments.weights = float_matrix(weights, queries.rows, queries.columns / keys.size);
  selector_.select(arguments, rows, queries, selection);
}

void GpuLatentOps::center_and_normalize(const Norm& norm, const Values& biases, Tensor values) {
  const RowNorm form = form_of(&norm);
  context_.launch(kCenterRows, blocks_for_warps(values.rows), 0,
                  CenterRowsArguments{float_matrix(values, values.rows, form.size), form.gains,
                                      counted_floats(biases, form.size), values.rows, form.size, form.epsilon});
}

}  // namespace estafet::cuda
