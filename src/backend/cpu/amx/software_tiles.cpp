#include "backend/cpu/amx/software_tiles.h"

#if defined(__x86_64__)
#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
#include <memory>

#include "base/error.h"

namespace estafet::cpu::amx {
namespace {

using Register = SoftwareTiles::Register;
constexpr int kRegisterWords = kRegisterRowBytes / sizeof(uint32_t);

// Round to nearest even, read denormals as zero, flush them to zero, and raise nothing.
constexpr uint32_t kTileFloatControl = 0x9fc0;

void fault_unless(bool allowed, const char* rule) {
  if (!allowed) fail(ErrorKind::kInternal, "AMX would fault: {}", rule);
}

// The first and the second terms of the words have a chain each. Those start from zero, and join the sums last.
[[gnu::target("avx512f,fma"), gnu::noinline]] void add_pair_products(Register& sums, const Register& rows,
                                                                     const Register& columns, int row_count,
                                                                     int words) {
  const auto first = [](uint32_t word) { return std::bit_cast<float>(word << 16U); };
  const auto second = [](uint32_t word) { return std::bit_cast<float>(word & 0xffff0000U); };
  for (int m = 0; m < row_count; ++m) {
    std::array<float, kRegisterWords> firsts{};
    std::array<float, kRegisterWords> seconds{};
    for (int k = 0; k < words; ++k) {
      for (int n = 0; n < kRegisterWords; ++n) {
        firsts[n] = __builtin_fmaf(first(rows[m][k]), first(columns[k][n]), firsts[n]);
        seconds[n] = __builtin_fmaf(second(rows[m][k]), second(columns[k][n]), seconds[n]);
      }
    }
    for (int n = 0; n < kRegisterWords; ++n) {
      sums[m][n] = std::bit_cast<uint32_t>(std::bit_cast<float>(sums[m][n]) + (firsts[n] + seconds[n]));
    }
  }
}

[[gnu::target("avx512f")]] void add_quad_products(Register& sums, const Register& rows, const Register& columns,
                                                  int row_count, int words) {
  for (int m = 0; m < row_count; ++m) {
    auto totals = sums[m];
    for (int k = 0; k < words; ++k) {
      for (unsigned shift = 0; shift < 32; shift += 8) {
        const auto term = static_cast<uint32_t>(static_cast<int32_t>(rows[m][k] << (24 - shift)) >> 24);
        for (int n = 0; n < kRegisterWords; ++n) totals[n] += term * ((columns[k][n] >> shift) & 0xffU);
      }
    }
    sums[m] = totals;
  }
}

}  // namespace

SoftwareTiles& SoftwareTiles::of_this_thread() {
  thread_local const auto tiles = std::make_unique<SoftwareTiles>();
  return *tiles;
}

void SoftwareTiles::configure(const TileConfig& config) {
  fault_unless(config.palette <= 1, "there is no such palette");
  if (config.palette == 1) {
    fault_unless(std::ranges::max(config.zeros) == 0, "a reserved byte is set");
    for (size_t tile = 0; tile < config.rows.size(); ++tile) {
      fault_unless(tile < kTileRegisters || config.rows[tile] == 0, "there is no such register");
      fault_unless(config.rows[tile] <= kRegisterRows && config.row_bytes[tile] <= kRegisterRowBytes,
                   "a shape is too large");
      fault_unless((config.rows[tile] == 0) == (config.row_bytes[tile] == 0), "a shape is half empty");
    }
  }
  config_ = config;
  registers_ = {};
}

void SoftwareTiles::zero(int tile) {
  check_usable(tile);
  registers_[tile] = {};
}

void SoftwareTiles::load(int tile, const void* memory, int64_t stride) {
  zero(tile);
  for (int row = 0; row < config_.rows[tile]; ++row) {
    std::memcpy(registers_[tile][row].data(), static_cast<const std::byte*>(memory) + row * stride,
                config_.row_bytes[tile]);
  }
}

void SoftwareTiles::store(int tile, void* memory, int64_t stride) const {
  check_usable(tile);
  for (int row = 0; row < config_.rows[tile]; ++row) {
    std::memcpy(static_cast<std::byte*>(memory) + row * stride, registers_[tile][row].data(), config_.row_bytes[tile]);
  }
}

// The instruction has a rounding mode of its own, whatever the thread's is.
void SoftwareTiles::multiply_bfloat16(int sums, int rows, int columns) {
  check_product(sums, rows, columns);
  const uint32_t control = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(kTileFloatControl);
  add_pair_products(registers_[sums], registers_[rows], registers_[columns], config_.rows[sums], config_.rows[columns]);
  __builtin_ia32_ldmxcsr(control);
}

void SoftwareTiles::multiply_bytes(int sums, int rows, int columns) {
  check_product(sums, rows, columns);
  add_quad_products(registers_[sums], registers_[rows], registers_[columns], config_.rows[sums], config_.rows[columns]);
}

void SoftwareTiles::check_usable(int tile) const {
  fault_unless(config_.palette == 1, "the tiles are not configured");
  fault_unless(tile >= 0 && tile < kTileRegisters && config_.rows[tile] > 0, "a register has no shape");
  fault_unless(config_.row_bytes[tile] % sizeof(uint32_t) == 0, "a row is not whole words");
}

void SoftwareTiles::check_product(int sums, int rows, int columns) const {
  for (const int tile : {sums, rows, columns}) check_usable(tile);
  fault_unless(sums != rows && sums != columns && rows != columns, "a product names a register twice");
  fault_unless(config_.rows[sums] == config_.rows[rows] && config_.row_bytes[sums] == config_.row_bytes[columns] &&
                   config_.row_bytes[rows] == config_.rows[columns] * sizeof(uint32_t),
               "the shapes of a product do not match");
}

}  // namespace estafet::cpu::amx
#endif
