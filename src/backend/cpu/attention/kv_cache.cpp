#include "backend/cpu/attention/kv_cache.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"

namespace estafet::cpu {
namespace {

static_assert(kTileTokens == kPanelColumns && kTileTokens == kBlockTerms);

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

void write_value(std::byte* cell, HeadPiece piece, const float* elements) {
  for (int done = 0; done < piece.count; done += kPanelColumns) {
    std::memcpy(cell + panel_offset<float>(piece.first + done + piece.token, 0), elements + done,
                std::min(kPanelColumns, piece.count - done) * sizeof(float));
  }
}

// A token has one half of each word of a line. `elements` is padded to whole lines, so that the loop is vectorised.
void write_value(std::byte* cell, HeadPiece piece, const uint16_t* elements) {
  const unsigned shift = piece.token % 2 * 16;
  for (int done = 0; done < piece.count; done += kPanelColumns) {
    std::byte* line = cell + panel_offset<uint16_t>(piece.first + done + piece.token / 2 * 2, 0);
    std::array<uint32_t, kPanelColumns> words;
    std::memcpy(words.data(), line, kLineBytes);
    for (int i = 0; i < kPanelColumns; ++i) {
      words[i] = (words[i] & (0xffff0000U >> shift)) | (uint32_t{elements[done + i]} << shift);
    }
    std::memcpy(line, words.data(), kLineBytes);
  }
}

void write_head(const Machine& machine, std::byte* cell, CellKind kind, int token, const float* head, int size) {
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
    std::fill(rounded.begin() + count, rounded.begin() + round_up(count, kPanelColumns), 0);
    write(HeadPiece{token, first, count}, rounded.data());
  }
}

// A step's heads, and the part that they go to.
struct PartUpdate {
  PartCells cells;
  CellKind kind = CellKind::kKey;
  bool float8 = false;
  Tensor heads;
};

void write_tile(const Machine& machine, const PartUpdate& update, const TokenRun& run, int head) {
  const int size = update.heads.columns / update.cells.heads();
  std::byte* cell = update.cells.at(*run.entry, run.position / kTileTokens, head);
  const int first_token = run.position % kTileTokens;
  if (first_token == 0) std::memset(cell, 0, update.cells.cell_bytes());
  for (int i = 0; i < run.count; ++i) {
    const float* elements = update.heads.row(run.row + i) + head * size;
    if (update.float8) {
      write_float8_head(cell, update.kind, first_token + i, elements, size);
    } else {
      write_head(machine, cell, update.kind, first_token + i, elements, size);
    }
  }
}

// The columns that go with one of the KV heads.
void rotate_tile(const BoundRotation& rotation, const TokenRun& run, int head, int heads) {
  if (rotation.changes_nothing()) return;
  const int width = rotation.heads.columns / heads;
  for (int row = run.row; row < run.row + run.count; ++row) {
    // The processor does not see a short piece of the next row coming.
    for (int column = 0; column < width && row + 1 < run.row + run.count; column += kPanelColumns) {
      __builtin_prefetch(rotation.heads.row(row + 1) + head * width + column, 1);
    }
    rotation.apply(row, {head * width, (head + 1) * width});
  }
}

void write_parts(Machine& machine, const Step& step, std::span<const PartUpdate> updates,
                 std::span<const BoundRotation> rotations = {}) {
  const int runs = count_of(step.tile_runs);
  const int heads = updates.front().cells.heads();
  machine.pool.run(heads * runs, [&](int task, int /*thread*/) {
    const TokenRun& run = step.tile_runs[task % runs];
    for (const BoundRotation& rotation : rotations) rotate_tile(rotation, run, task / runs, heads);
    for (const PartUpdate& update : updates) write_tile(machine, update, run, task / runs);
  });
}

}  // namespace

LayerCells attention_cells(const HostCache& cache, const Attention& attention, const Machine& machine) {
  const LayerCells cells{cache.cells(attention.layer, kKeyPart), cache.cells(attention.layer, kValuePart)};
  const int64_t cell_bytes = tile_cell_bytes(attention.head_size, {machine.dtype, machine.float8_cache});
  for (const PartCells& part : {cells.keys, cells.values}) {
    ESTAFET_CHECK(part.heads() == attention.kv_heads && part.cell_bytes() == cell_bytes);
  }
  return cells;
}

void write_cells(Machine& machine, const Attention& attention, LayerCells cells, const Step& step, Tensor keys,
                 Tensor values, std::span<const BoundRotation> rotations) {
  ESTAFET_CHECK(keys.rows == count_of(step.tokens) && keys.columns == attention.kv_heads * attention.head_size);
  ESTAFET_CHECK(values.rows == keys.rows && values.columns == keys.columns);
  for (const BoundRotation& bound : rotations) {
    ESTAFET_CHECK(bound.heads.rows == keys.rows &&
                  bound.heads.columns % (attention.kv_heads * bound.rotation.head_size) == 0);
  }
  write_parts(machine, step,
              std::array{PartUpdate{cells.keys, CellKind::kKey, machine.float8_cache, keys},
                         PartUpdate{cells.values, CellKind::kValue, machine.float8_cache, values}},
              rotations);
}

PartCells index_cells(const HostCache& cache, const Attention& attention) {
  return cache.cells(attention.layer, kIndexPart);
}

void write_index_cells(Machine& machine, const Attention& attention, PartCells cells, const Step& step, Tensor keys) {
  ESTAFET_CHECK(keys.rows == count_of(step.tokens) && keys.columns == attention.index.head_size && cells.heads() == 1);
  write_parts(machine, step, std::array{PartUpdate{cells, CellKind::kKey, /*float8=*/false, keys}});
}

}  // namespace estafet::cpu
