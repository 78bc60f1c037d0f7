#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "backend/batch.h"
#include "base/hash.h"
#include "cache/part.h"

namespace estafet {

// The rows of a drafting head for the hashing model. As EAGLE's, each joins a token to the model's state before it.
class HashingHead {
 public:
  static constexpr int kTile = 16;

  // Heads of different numbers have different rows.
  static std::vector<Part> parts(int number, int layer) {
    std::vector<Part> parts{
        {.layer = layer, .name = "rows", .tokens_per_row = kTile, .tiled = true, .cell_bytes = int64_t{4} * kTile},
        {.layer = layer + 1, .name = "states", .cell_bytes = 4}};
    for (Part& part : parts) mark_as_drafters(part, std::to_string(number));
    return parts;
  }

  HashingHead(int number, const CacheLayout& layout, std::byte* memory, std::span<const PageTable> tables)
      : number_(number), layout_(layout), memory_(memory), tables_(tables) {}

  // Neither is ever 0, which stands for a row that no source had.
  static uint32_t state_of(uint64_t value) { return static_cast<uint32_t>(value) | 1U; }
  uint32_t row_of(uint32_t state, TokenId token) const { return state_of(mix64(mix64(state + number_) + token)); }

  uint32_t row(int position) const { return load(row_at(position)); }
  uint32_t state(int position) const { return position < 0 ? 0 : load(cell(1, position)); }

  void write(int position, TokenId token, uint32_t own_state) const {
    if (position % kTile == 0) std::memset(row_at(position), 0, size_t{4} * kTile);
    const uint32_t own_row = row_of(state(position - 1), token);
    std::memcpy(row_at(position), &own_row, sizeof own_row);
    std::memcpy(cell(1, position), &own_state, sizeof own_state);
  }

 private:
  static uint32_t load(const std::byte* at) {
    uint32_t value = 0;
    std::memcpy(&value, at, sizeof value);
    return value;
  }

  std::byte* row_at(int position) const { return cell(0, position / kTile) + ptrdiff_t{4} * (position % kTile); }

  std::byte* cell(int part, int row) const {
    const Placement& placement = layout_.placements[layout_.placements.size() - 2 + part];
    const PageTable& table = tables_[placement.pool];
    ESTAFET_CHECK(row / placement.rows_per_page < count_of(table) && table[row / placement.rows_per_page] >= 0);
    return memory_ + placement.cell_offset(table, row, 0);
  }

  int number_;
  const CacheLayout& layout_;
  std::byte* memory_;
  std::span<const PageTable> tables_;
};

}  // namespace estafet
