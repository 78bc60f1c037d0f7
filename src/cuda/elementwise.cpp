#include "cuda/elementwise.h"

#include "base/error.h"

namespace estafet::cuda {

void Elementwise::normalize(const DeviceLayerNorm& norm, Tensor input, Tensor output) {
  const RowNorm form = form_of(norm.gains.get());
  ESTAFET_CHECK(input.rows == output.rows && input.columns == output.columns && input.columns % form.size == 0);
  const int groups = input.columns / form.size;
  heads_.launch();
  queue_.launch(
      kLayerNorm, input.rows * groups, kLayerNormSharedBytes,
      LayerNormArguments{matrix_of(input), matrix_of(output), form, form_of(norm.biases.get()).gains, groups});
}

Tensor Elementwise::normalized(const DeviceLayerNorm& norm, Tensor input) {
  const int stride = round_up(input.columns, kCopyBytes);
  queue_.reserve(normalized_, sizeof(uint16_t) * std::max(input.rows, 1) * stride);
  const Tensor output{normalized_.data(), DType::kBFloat16, input.rows, input.columns, stride};
  normalize(norm, input, output);
  return output;
}

void Elementwise::multiply(Tensor factors, Tensor values) {
  ESTAFET_CHECK(factors.rows == values.rows && factors.columns == values.columns);
  change(values, {.operand = matrix_of(factors), .change = Change::kMultiply});
}

void Elementwise::add_rows(const Values& table, Global<const int32_t> indices, Tensor hidden) {
  const Allocation& memory = static_cast<const DeviceValues&>(table).values;
  const size_t row_bytes = sizeof(float) * hidden.columns;
  ESTAFET_CHECK(memory.size() % row_bytes == 0);
  change(hidden, {.operand = {memory.as<std::byte>(), hidden.columns},
                  .positions = indices,
                  .change = Change::kAddPositions,
                  .table_rows = static_cast<int32_t>(memory.size() / row_bytes)});
}

void Elementwise::apply_temperature(const Temperature& temperature, Rows rows, Tensor heads) {
  ESTAFET_CHECK(heads.rows == plan_.rows(rows));
  change(heads, {.positions = plan_.positions(),
                 .token_of_row = rows == Rows::kAll ? Global<const int32_t>{} : plan_.output_rows(),
                 .change = Change::kTemperature,
                 .amount = temperature.growth,
                 .period = temperature.period,
                 .offset = temperature.offset});
}

void Elementwise::change(Tensor values, ChangeArguments arguments) {
  heads_.launch();
  arguments.values = matrix_of(values);
  arguments.columns = values.columns;
  queue_.launch(kChangeInPlace, values.rows * ceil_div(values.columns, kChangedColumns), 0, arguments);
}

}  // namespace estafet::cuda
