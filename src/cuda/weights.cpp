#include "cuda/weights.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/types.h"

namespace estafet::cuda {
namespace {

constexpr int64_t kLongestSide = int64_t{1} << 24U;
// Rows that start on a cache line are read in the fewest pieces.
constexpr int kRowAlignment = 64;

std::vector<float> read_as_float32(const TensorSource& source, int64_t first, int64_t count) {
  std::vector<float> values(count * source.columns);
  if (source.dtype == DType::kFloat32) {
    source.read_rows(first, count, values.data());
    return values;
  }
  std::vector<uint16_t> narrow(values.size());
  source.read_rows(first, count, narrow.data());
  std::ranges::transform(narrow, values.begin(),
                         source.dtype == DType::kBFloat16 ? bfloat16_to_float : float16_to_float);
  return values;
}

std::vector<uint16_t> read_as_bfloat16(const TensorSource& source, int64_t first, int64_t count) {
  std::vector<uint16_t> values(count * source.columns);
  if (source.dtype == DType::kBFloat16) {
    source.read_rows(first, count, values.data());
  } else {
    std::ranges::transform(read_as_float32(source, first, count), values.begin(), float_to_bfloat16);
  }
  return values;
}

// Gains and biases are weights too, so they have the values of bfloat16, as on the CPU.
std::vector<float> read_vector(const TensorSource& source) {
  const std::vector<uint16_t> rounded = read_as_bfloat16(source, 0, source.rows);
  std::vector<float> values(rounded.size());
  std::ranges::transform(rounded, values.begin(), bfloat16_to_float);
  return values;
}

int64_t row_in_matrix(int64_t row, int first_row, bool gated) {
  return first_row + (gated ? row / kGateRun * kMmaRows + row % kGateRun : row);
}

void set_shape(const LinearSource& source, DeviceLinear& linear) {
  ESTAFET_CHECK(!source.gated || (source.weights.size() == 2 && source.weights[0].rows == source.weights[1].rows));
  const int64_t columns = source.weights.front().columns;
  int64_t rows = 0;
  for (const TensorSource& weight : source.weights) {
    ESTAFET_CHECK(weight.rows > 0 && weight.columns > 0 && weight.columns == columns);
    if (weight.quantized) fail(ErrorKind::kUnsupported, "--device cuda does not run quantised weights yet");
    rows += weight.rows;
  }
  if (rows > kLongestSide || columns > kLongestSide) {
    fail(ErrorKind::kTooLarge, "a weight matrix of {} x {} is past the limit of {} a side: check config.json", rows,
         columns, kLongestSide);
  }
  linear.gated = source.gated;
  linear.gate = {source.gating.slope, source.gating.cubic, source.gating.limit, source.gating.up_offset};
  linear.inputs = static_cast<int>(columns);
  linear.outputs = static_cast<int>(source.gated ? rows / 2 : rows);
  linear.rows = source.gated ? 2 * round_up(linear.outputs, kGateRun) : linear.outputs;
}

}  // namespace

RowNorm form_of(const Norm* norm) { return norm != nullptr ? static_cast<const DeviceNorm*>(norm)->form : RowNorm{}; }

std::unique_ptr<Linear> WeightLoader::load_linear(const LinearSource& source) {
  auto linear = std::make_unique<DeviceLinear>();
  set_shape(source, *linear);
  const int stride = round_up(linear->inputs, kRowAlignment);
  linear->memory = Allocation(device_, MemoryKind::kDevice, size_t{2} * linear->rows * stride);
  linear->matrix = {linear->memory.as<std::byte>(), stride, /*is_bfloat16=*/1};
  std::vector<float> biases(round_up(linear->rows, kMmaRows));
  int first_row = 0;
  for (size_t index = 0; index < source.weights.size(); ++index) {
    const TensorSource& weight = source.weights[index];
    upload_rows(weight, first_row, *linear);
    if (!source.biases.empty()) {
      const std::vector<float> own = read_vector(source.biases[index]);
      ESTAFET_CHECK(std::ssize(own) == weight.rows);
      for (int row = 0; row < count_of(own); ++row) biases[row_in_matrix(row, first_row, source.gated)] = own[row];
    }
    first_row += source.gated ? kGateRun : static_cast<int>(weight.rows);
  }
  if (!source.biases.empty()) linear->biases = upload(biases);
  loaded_bytes_ += static_cast<int64_t>(linear->memory.size());
  widest_input_ = std::max(widest_input_, linear->inputs);
  widest_output_ = std::max(widest_output_, linear->outputs);
  return linear;
}

// The padding is never written: no kernel reads past a row's end, and the sums of spare rows are dropped.
void WeightLoader::upload_rows(const TensorSource& source, int first_row, const DeviceLinear& linear) {
  const int64_t row_bytes = 2 * source.columns;
  const int64_t pitch = int64_t{2} * linear.matrix.stride;
  const int64_t lot = round_up<int64_t>(ceil_div(2 * HostCopier::kBufferBytes, row_bytes), kGateRun);
  pool_.run(static_cast<int>(ceil_div(source.rows, lot)), [&](int index, int /*thread*/) {
    const int64_t first = index * lot;
    const int64_t count = std::min(lot, source.rows - first);
    const std::vector<uint16_t> values = read_as_bfloat16(source, first, count);
    const int64_t together = linear.gated ? kGateRun : count;
    std::vector<CopyRun> runs;
    for (int64_t row = 0; row < count; row += together) {
      runs.push_back({row * row_bytes, row_in_matrix(first + row, first_row, linear.gated) * pitch, row_bytes,
                      std::min(together, count - row), row_bytes, pitch});
    }
    copier_.from_host(runs, reinterpret_cast<const std::byte*>(values.data()), linear.matrix.data);
  });
}

std::unique_ptr<Norm> WeightLoader::load_norm(const TensorSource& weight, const NormForm& form) {
  std::vector<float> gains = read_vector(weight);
  for (float& gain : gains) gain = (gain + form.offset) * form.scale;
  auto norm = std::make_unique<DeviceNorm>();
  norm->gains = upload(gains);
  norm->form = {norm->gains.as<const float>(), form.epsilon, count_of(gains)};
  return norm;
}

std::unique_ptr<Values> WeightLoader::load_values(const TensorSource& source) {
  auto values = std::make_unique<DeviceValues>();
  values->values = upload(read_as_float32(source, 0, source.rows));
  return values;
}

std::unique_ptr<Rope> WeightLoader::load_rope(std::span<const float> inverse_frequencies, float scale) {
  auto rope = std::make_unique<DeviceRope>();
  rope->inverse_frequencies = upload(inverse_frequencies);
  rope->pairs = count_of(inverse_frequencies);
  rope->scale = scale;
  return rope;
}

Allocation WeightLoader::upload(std::span<const float> values) {
  Allocation memory(device_, MemoryKind::kDevice, values.size_bytes());
  const CopyRun run{.bytes = static_cast<int64_t>(values.size_bytes())};
  copier_.from_host({&run, 1}, std::as_bytes(values).data(), memory.as<std::byte>());
  return memory;
}

}  // namespace estafet::cuda
