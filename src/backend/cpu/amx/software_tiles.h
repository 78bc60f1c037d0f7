#pragma once

#include <array>
#include <cstdint>

#include "backend/cpu/amx/tile_config.h"

namespace estafet::cpu::amx {

// AMX's registers and instructions as Intel's manual defines them, for testing on machines with only AVX-512. Where
// the processor would raise an exception, this throws kInternal.
class SoftwareTiles {
 public:
  static SoftwareTiles& of_this_thread();

  // ldtilecfg, which also zeroes every register.
  void configure(const TileConfig& config);
  void zero(int tile);
  void load(int tile, const void* memory, int64_t stride);
  void store(int tile, void* memory, int64_t stride) const;
  // tdpbf16ps
  void multiply_bfloat16(int sums, int rows, int columns);
  // tdpbsud: the rows are signed, and the columns are not.
  void multiply_bytes(int sums, int rows, int columns);

  using Register = std::array<std::array<uint32_t, kRegisterRowBytes / sizeof(uint32_t)>, kRegisterRows>;

 private:
  void check_usable(int tile) const;
  void check_product(int sums, int rows, int columns) const;

  TileConfig config_{.palette = 0};
  std::array<Register, kTileRegisters> registers_{};
};

}  // namespace estafet::cpu::amx
