#pragma once

#include <span>

#include "backend/backend.h"
#include "backend/cache_parts.h"
#include "backend/cpu/host_cache.h"
#include "backend/cpu/machine/machine.h"
#include "backend/cpu/rotation.h"
#include "backend/cpu/step.h"

namespace estafet::cpu {

// A key cell is one panel whose columns are 16 tokens. A value cell is a block of 16 tokens for each 16 of the
// head's elements. Both are padded with zeros to a head size that is a multiple of 16. float8_cell.h has their 8-bit
// form.
struct LayerCells {
  PartCells keys;
  PartCells values;
};

LayerCells attention_cells(const HostCache& cache, const Attention& attention, const Machine& machine);

// Each of `rotations` is of the keys or the queries, and is applied first, in the same loop.
void write_cells(Machine& machine, const Attention& attention, LayerCells cells, const Step& step, Tensor keys,
                 Tensor values, std::span<const BoundRotation> rotations = {});

PartCells index_cells(const HostCache& cache, const Attention& attention);
void write_index_cells(Machine& machine, const Attention& attention, PartCells cells, const Step& step, Tensor keys);

}  // namespace estafet::cpu
