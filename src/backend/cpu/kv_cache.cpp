#include "backend/cpu/kv_cache.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>

#include "base/error.h"

namespace estafet::cpu {
namespace {

constexpr std::string_view kKeyPart = "key";
constexpr std::string_view kValuePart = "value";

static_assert(kTileTokens == kPanelColumns && kTileTokens == kBlockTerms);

int64_t cell_bytes_of(const Attention& attention, const Machine& machine) {
  const int blocks = ceil_div(attention.head_size, kBlockTerms);
  return machine.float8_cache ? float8_cell_bytes(blocks) : blocks * block_bytes(machine.dtype);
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

LayerCells attention_cells(const HostCache& cache, const Attention& attention, const Machine& machine) {
  const LayerCells cells{cache.cells(attention.layer, kKeyPart), cache.cells(attention.layer, kValuePart)};
  for (const PartCells& part : {cells.keys, cells.values}) {
    ESTAFET_CHECK(part.heads() == attention.kv_heads && part.cell_bytes() == cell_bytes_of(attention, machine));
  }
  return cells;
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
    std::byte* key_cell = cells.keys.at(*run.entry, run.position / kTileTokens, head);
    std::byte* value_cell = cells.values.at(*run.entry, run.position / kTileTokens, head);
    const int first_token = run.position % kTileTokens;
    if (first_token == 0) {
      std::memset(key_cell, 0, cells.keys.cell_bytes());
      std::memset(value_cell, 0, cells.values.cell_bytes());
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
