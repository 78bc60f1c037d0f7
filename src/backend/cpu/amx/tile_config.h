#pragma once

#include <array>
#include <cstdint>

namespace estafet::cpu::amx {

// The limits of palette 1.
inline constexpr int kTileRegisters = 8;
inline constexpr int kRegisterRows = 16;
inline constexpr int kRegisterRowBytes = 64;

// The operand of ldtilecfg. A register that has no rows and no bytes cannot be used.
struct alignas(64) TileConfig {
  uint8_t palette = 1;
  std::array<uint8_t, 15> zeros{};  // the row at which an interrupted load goes on, and reserved bytes
  std::array<uint16_t, 16> row_bytes{};
  std::array<uint8_t, 16> rows{};

  void shape(int tile, int row_count, int bytes) {
    rows[tile] = row_count;
    row_bytes[tile] = row_count > 0 ? bytes : 0;
  }
};
static_assert(sizeof(TileConfig) == 64);

}  // namespace estafet::cpu::amx
