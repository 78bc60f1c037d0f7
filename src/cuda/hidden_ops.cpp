#include "cuda/hidden_ops.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace estafet::cuda {

void GpuHiddenOps::write(const HiddenPart& part, Tensor states) {
  const Tensor rounded = rounded_like(states);
  backend_.scale(states, 1, rounded, /*accumulate=*/false);
  std::vector<DeviceRun> runs = runs_from_cache(part, /*back=*/0, rounded);
  for (DeviceRun& run : runs) {
    run = {.source = run.destination.as<const std::byte>(),
           .destination = {const_cast<std::byte*>(run.source.address)},
           .bytes = run.bytes,
           .count = run.count,
           .source_stride = run.destination_stride,
           .destination_stride = run.source_stride};
  }
  queue_.copy(runs);
}

void GpuHiddenOps::read_previous(const HiddenPart& part, Tensor output) {
  const Tensor rounded = rounded_like(output);
  queue_.copy(runs_from_cache(part, /*back=*/1, rounded));
  backend_.scale(rounded, 1, output, /*accumulate=*/false);
}

Tensor GpuHiddenOps::rounded_like(Tensor states) {
  ESTAFET_CHECK(cache_ != nullptr && states.rows == count_of(batch_->tokens));
  queue_.reserve(rounded_, sizeof(uint16_t) * std::max(states.rows, 1) * states.columns);
  return {rounded_.data(), DType::kBFloat16, states.rows, states.columns, states.columns};
}

std::vector<DeviceRun> GpuHiddenOps::runs_from_cache(const HiddenPart& part, int back, Tensor rounded) const {
  const Placement& placement = cache_->placement(part.layer, kHiddenPart);
  const int64_t bytes = rounded.row_bytes();
  ESTAFET_CHECK(placement.part.cell_bytes == bytes);
  const Global<std::byte> cells = cache_->grid(placement).base;
  Global<std::byte> row{static_cast<std::byte*>(rounded.data)};
  std::vector<DeviceRun> runs;
  for (const BatchEntry& entry : batch_->entries) {
    for (Range rest{entry.position - back, entry.position + entry.count - back}; !rest.empty();) {
      // A run without a source writes zeros.
      DeviceRun run{.destination = row, .bytes = bytes, .count = 1, .destination_stride = bytes};
      if (rest.begin >= 0) {
        std::array page{entry.tables[placement.pool][rest.begin / placement.rows_per_page]};
        cache_->memory().to_slots(placement.pool, page);
        const int64_t offset = placement.cell_offset(page, rest.begin % placement.rows_per_page, 0) - placement.offset;
        run.source = (cells + offset).as<const std::byte>();
        run.source_stride = placement.row_stride;
        run.count = std::min(rest.end, round_up(rest.begin + 1, placement.rows_per_page)) - rest.begin;
      }
      rest.begin += static_cast<int>(run.count);
      row = row + run.count * bytes;
      runs.push_back(run);
    }
  }
  return runs;
}

}  // namespace estafet::cuda
