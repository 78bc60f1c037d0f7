#include "backend/cpu/kv_cache.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>

#include "base/error.h"
#include "cache/host_copy.h"

namespace estafet::cpu {
namespace {

constexpr std::string_view kKeyPart = "key";
constexpr std::string_view kValuePart = "value";

static_assert(kTileTokens == kPanelColumns && kTileTokens == kBlockTerms);

int64_t cell_bytes_of(const Attention& attention, const Machine& machine) {
  const int blocks = ceil_div(attention.head_size, kBlockTerms);
  return machine.float8_cache ? float8_cell_bytes(blocks) : blocks * block_bytes(machine.dtype);
}

// Where a page is spread over the memory, its first use would make a huge page resident for each piece.
PageSize page_size_for(AxisOrder order) {
  const bool contiguous = order == AxisOrder::kBLHNC || order == AxisOrder::kBLNHC || order == AxisOrder::kBHLNC;
  return contiguous ? PageSize::kHuge : PageSize::kSmall;
}

// `count` elements of a head, from `first` on, for the tile's token `token`.
struct HeadPiece {
  int token = 0;
  int first = 0;
  int count = 0;
};

template <typename Element>
void write_key(std::byte* cell, HeadPiece piece, const Element* elements) {
  write_column(cell + panel_offset<Element>(piece.first, 0), piece.token, reinterpret_cast<const std::byte*>(elements),
               piece.count * sizeof(Element) / kWordBytes);
}

template <typename Element>
void write_value(std::byte* cell, HeadPiece piece, const Element* elements) {
  for (int done = 0; done < piece.count; done += kPanelColumns) {
    std::byte* line = cell + panel_offset<Element>(piece.first + done + piece.token, 0);
    const int columns = std::min(kPanelColumns, piece.count - done);
    for (int i = 0; i < columns; ++i) std::memcpy(line + i * kWordBytes, elements + done + i, sizeof(Element));
  }
}

void write_head(const Machine& machine, std::byte* cell, CellKind kind, int token, const float* head, int size) {
  if (machine.float8_cache) {
    write_float8_head(cell, kind, token, head, size);
    return;
  }
  const auto write = [&](HeadPiece piece, const auto* elements) {
    kind == CellKind::kKey ? write_key(cell, piece, elements) : write_value(cell, piece, elements);
  };
  if (machine.dtype == DType::kFloat32) {
    write(HeadPiece{token, 0, size}, head);
    return;
  }
  std::array<uint16_t, 128> rounded;
  for (int first = 0; first < size; first += count_of(rounded)) {
    const int count = std::min(count_of(rounded), size - first);
    machine.kernels().to_bfloat16(head + first, count, rounded.data());
    write(HeadPiece{token, first, count}, rounded.data());
  }
}

}  // namespace

std::vector<Part> attention_parts(const Attention& attention, const Machine& machine) {
  ESTAFET_CHECK(attention.head_size > 0 && attention.head_size % 2 == 0);
  ESTAFET_CHECK(attention.kv_heads > 0 && attention.heads > 0 && attention.heads % attention.kv_heads == 0);
  const std::string_view type = machine.float8_cache ? "fp8_e4m3" : name_of(machine.dtype);
  std::vector<Part> parts;
  for (const std::string_view name : {kKeyPart, kValuePart}) {
    parts.push_back({.layer = attention.layer,
                     .name = std::string(name),
                     .heads = attention.kv_heads,
                     .tokens_per_row = kTileTokens,
                     .tiled = true,
                     .cell_bytes = cell_bytes_of(attention, machine),
                     .encoding = fmt::format("{}/{}-tile-16x{}", type, name, attention.head_size)});
  }
  return parts;
}

HostCache::HostCache(std::span<const Part> parts, const PageGeometry& geometry)
    : geometry_(geometry),
      layout_(make_layout(parts, geometry)),
      memory_(layout_.bytes, page_size_for(geometry.order)) {
  for (const Placement& placement : layout_.placements) {
    LayerCells& cells = layers_[placement.part.layer];
    cells.memory = memory_.data();
    if (placement.part.name == kKeyPart) cells.keys = &placement;
    if (placement.part.name == kValuePart) cells.values = &placement;
  }
}

void HostCache::copy_to_host(std::span<const CopyRun> runs, std::byte* host) const {
  for (const CopyRun& run : runs) check_bounds({run.source, run.bytes, run.count, run.source_stride});
  copy_runs(runs, memory_.data(), host);
}

void HostCache::copy_from_host(std::span<const CopyRun> runs, const std::byte* host) {
  for (const CopyRun& run : runs) check_bounds({run.destination, run.bytes, run.count, run.destination_stride});
  copy_runs(runs, host, memory_.data());
}

void HostCache::zero(std::span<const ZeroRun> runs) {
  for (const ZeroRun& run : runs) check_bounds(run);
  zero_runs(runs, memory_.data());
}

void HostCache::check_bounds(const ZeroRun& pieces) const {
  if (pieces.count == 0) return;
  const int64_t last = pieces.offset + (pieces.count - 1) * pieces.stride;
  ESTAFET_CHECK(pieces.bytes >= 0 && std::min(pieces.offset, last) >= 0);
  ESTAFET_CHECK(std::max(pieces.offset, last) <= layout_.bytes - pieces.bytes);
}

LayerCells HostCache::cells(const Attention& attention, const Machine& machine) const {
  const auto found = layers_.find(attention.layer);
  ESTAFET_CHECK(found != layers_.end());
  for (const Placement* placement : {found->second.keys, found->second.values}) {
    ESTAFET_CHECK(placement != nullptr && placement->heads.size() == attention.kv_heads);
    ESTAFET_CHECK(placement->part.cell_bytes == cell_bytes_of(attention, machine));
  }
  return found->second;
}

void HostCache::check_pages(const TokenRun& run) const {
  const int needed = ceil_div(run.position + run.count, geometry_.block_size);
  ESTAFET_CHECK(needed <= count_of(run.pages));
  for (const PageId page : run.pages.first(needed)) ESTAFET_CHECK(page >= 0 && page < geometry_.pages);
}

void write_cells(Machine& machine, const Attention& attention, LayerCells cells, const Step& step, Tensor keys,
                 Tensor values) {
  const int size = attention.head_size;
  ESTAFET_CHECK(keys.rows == count_of(step.tokens) && keys.columns == attention.kv_heads * size);
  ESTAFET_CHECK(values.rows == keys.rows && values.columns == keys.columns);
  const int runs = count_of(step.tile_runs);
  machine.pool.run(attention.kv_heads * runs, [&](int task, int /*thread*/) {
    const int head = task / runs;
    const TokenRun& run = step.tile_runs[task % runs];
    std::byte* key_cell = cells.memory + cells.keys->cell_offset(run.pages, run.position / kTileTokens, head);
    std::byte* value_cell = cells.memory + cells.values->cell_offset(run.pages, run.position / kTileTokens, head);
    const int first_token = run.position % kTileTokens;
    if (first_token == 0) {
      std::memset(key_cell, 0, cells.keys->part.cell_bytes);
      std::memset(value_cell, 0, cells.values->part.cell_bytes);
    }
    for (int i = 0; i < run.count; ++i) {
      const int row = run.row + i;
      const int token = first_token + i;
      write_head(machine, key_cell, CellKind::kKey, token, keys.data + row * keys.stride + head * size, size);
      write_head(machine, value_cell, CellKind::kValue, token, values.data + row * values.stride + head * size, size);
    }
  });
}

}  // namespace estafet::cpu
