#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/context.h"
#include "backend/latent_ops.h"

// A cell is one plain row, padded with zeros to whole blocks. In 8 bits it has the codes of float8_cell.h, and after
// them the word with their scale.

namespace estafet::cpu::latent {

struct RowFormat {
  RowFormat(const Machine& machine, int size)
      : dtype(machine.cached_panel_dtype()), float8(machine.float8_cache), blocks(ceil_div(size, kBlockTerms)) {}

  int64_t elements() const { return int64_t{blocks} * kBlockTerms; }
  int64_t plain_bytes() const { return elements() * static_cast<int64_t>(size_of(dtype)); }
  int64_t cell_bytes() const { return float8 ? elements() + kWordBytes : plain_bytes(); }

  DType dtype;  // of the rows as products read them
  bool float8;
  int blocks;
};

PartCells cells_of(const Context& context, const LatentPart& part);
void write_rows(Context& context, const LatentPart& part, Tensor values);

// The rows that the token at `position` sees.
Range visible_rows(const LatentPart& part, int position);

}  // namespace estafet::cpu::latent
