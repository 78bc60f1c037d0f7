#include "backend/cpu/latent/rows.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels/float8_cell.h"
#include "base/error.h"

namespace estafet::cpu::latent {
namespace {

void write_row(const Machine& machine, const RowFormat& format, const float* values, int size, std::byte* cell) {
  std::memset(cell, 0, format.cell_bytes());
  if (format.float8) {
    const uint32_t scale = round_to_float8(values, size, reinterpret_cast<uint8_t*>(cell));
    std::memcpy(cell + format.elements(), &scale, sizeof(scale));
  } else if (format.dtype == DType::kFloat32) {
    std::memcpy(cell, values, size * sizeof(float));
  } else {
    machine.kernels().to_bfloat16(values, size, reinterpret_cast<uint16_t*>(cell));
  }
}

}  // namespace

PartCells cells_of(const Context& context, const LatentPart& part) {
  const PartCells cells = context.cache().cells(part.layer, part.name);
  ESTAFET_CHECK(cells.cell_bytes() == RowFormat(context.machine, part.size).cell_bytes());
  return cells;
}

void write_rows(Context& context, const LatentPart& part, Tensor values) {
  const Step& step = context.step;
  ESTAFET_CHECK(values.rows == count_of(step.tokens) && values.columns == part.size);
  const RowFormat format(context.machine, part.size);
  const PartCells cells = cells_of(context, part);
  context.machine.pool.run(count_of(step.tile_runs), [&](int task, int /*thread*/) {
    const TokenRun& run = step.tile_runs[task];
    for (int i = 0; i < run.count; ++i) {
      const int tokens = run.position + i + 1;
      if (tokens % part.tokens_per_row != 0) continue;
      write_row(context.machine, format, values.row(run.row + i), part.size,
                cells.at(*run.entry, tokens / part.tokens_per_row - 1, 0));
    }
  });
}

Range visible_rows(const LatentPart& part, int position) {
  const int end = (position + 1) / part.tokens_per_row;
  return {part.window > 0 ? std::max(0, end - part.window) : 0, end};
}

}  // namespace estafet::cpu::latent
