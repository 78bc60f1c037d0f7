#pragma once

#include <map>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/step.h"
#include "backend/cpu/workspace.h"

namespace estafet::cpu {

// A key cell is one panel whose columns are 16 tokens. A value cell is a block of 16 tokens for each 16 of the
// head's elements. Both are padded with zeros to a head size that is a multiple of 16. float8_cell.h has their 8-bit
// form.
std::vector<Part> attention_parts(const Attention& attention, const Machine& machine);

struct LayerCells {
  std::byte* memory = nullptr;
  const Placement* keys = nullptr;
  const Placement* values = nullptr;
};

class HostCache final : public CacheMemory {
 public:
  HostCache(std::span<const Part> parts, const PageGeometry& geometry);

  const CacheLayout& layout() const override { return layout_; }
  void copy_to_host(std::span<const CopyRun> runs, std::byte* host) const override;
  void copy_from_host(std::span<const CopyRun> runs, const std::byte* host) override;
  void zero(std::span<const ZeroRun> runs) override;

  LayerCells cells(const Attention& attention, const Machine& machine) const;
  void check_pages(const TokenRun& run) const;

 private:
  void check_bounds(const ZeroRun& pieces) const;

  PageGeometry geometry_;
  CacheLayout layout_;
  MappedMemory memory_;
  std::map<int, LayerCells> layers_;
};

void write_cells(Machine& machine, const Attention& attention, LayerCells cells, const Step& step, Tensor keys,
                 Tensor values);

}  // namespace estafet::cpu
