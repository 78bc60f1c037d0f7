// Highway includes this file once for each instruction set.
#if defined(ESTAFET_CPU_AMX_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ESTAFET_CPU_AMX_TILES_INL_H
#undef ESTAFET_CPU_AMX_TILES_INL_H
#else
#define ESTAFET_CPU_AMX_TILES_INL_H
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backend/cpu/amx/software_tiles.h"
#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/vector-inl.h"

// The instructions that AMX's kernels are written over, real and emulated, and the way in which they use the registers.

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

enum class TileTerms : uint8_t { kBFloat16, kBytes };

// In assembly, so that they need no target of their own.
struct HardwareTiles {
  static HWY_INLINE void configure(const amx::TileConfig& config) { asm volatile("ldtilecfg %0" : : "m"(config)); }
  template <int kTile>
  static HWY_INLINE void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }
  template <int kTile>
  static HWY_INLINE void load(const void* memory, int64_t stride) {
    asm volatile("tileloadd (%0,%1), %%tmm%c2" : : "r"(memory), "r"(stride), "i"(kTile) : "memory");
  }
  // With the hint that the first-level cache need not keep the memory.
  template <int kTile>
  static HWY_INLINE void stream(const void* memory, int64_t stride) {
    asm volatile("tileloaddt1 (%0,%1), %%tmm%c2" : : "r"(memory), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kTile>
  static HWY_INLINE void store(void* memory, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1)" : : "r"(memory), "r"(stride), "i"(kTile) : "memory");
  }
  template <TileTerms kTerms, int kSums, int kRows, int kColumns>
  static HWY_INLINE void multiply() {
    if constexpr (kTerms == TileTerms::kBFloat16) {
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kRows), "i"(kColumns));
    } else {
      asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kRows), "i"(kColumns));
    }
  }
  // Writes 32 terms as bfloat16.
  static HWY_INLINE void store_terms(Floats first, Floats second, std::byte* row) {
    Floats both;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both.raw) : "v"(first.raw), "v"(second.raw));
    hn::StoreU(both, kFloats, reinterpret_cast<float*>(row));
  }
};

struct EmulatedTiles {
  static amx::SoftwareTiles& tiles() { return amx::SoftwareTiles::of_this_thread(); }

  static void configure(const amx::TileConfig& config) { tiles().configure(config); }
  template <int kTile>
  static void zero() {
    tiles().zero(kTile);
  }
  template <int kTile>
  static void load(const void* memory, int64_t stride) {
    tiles().load(kTile, memory, stride);
  }
  template <int kTile>
  static void stream(const void* memory, int64_t stride) {
    tiles().load(kTile, memory, stride);
  }
  template <int kTile>
  static void store(void* memory, int64_t stride) {
    tiles().store(kTile, memory, stride);
  }
  template <TileTerms kTerms, int kSums, int kRows, int kColumns>
  static void multiply() {
    if constexpr (kTerms == TileTerms::kBFloat16) {
      tiles().multiply_bfloat16(kSums, kRows, kColumns);
    } else {
      tiles().multiply_bytes(kSums, kRows, kColumns);
    }
  }
  static HWY_INLINE void store_terms(Floats first, Floats second, std::byte* row) {
    store_bfloat16(first, row);
    store_bfloat16(second, row + amx::kRegisterRowBytes / 2);
  }
};

// The sums of up to 32 rows and two panels, in two by two registers, so that each operand that is loaded serves twice.
// The upper ones take the first 16 rows.
template <class Tiles>
class TileSquare {
 public:
  // A step takes `step_bytes` of each row. The registers get just these shapes, so no other memory is touched. That
  // takes as long as several steps, so a thread keeps its shapes until it needs others.
  HWY_INLINE TileSquare(int rows, int step_bytes) : step_bytes_(step_bytes), has_lower_(rows > amx::kRegisterRows) {
    if (HWY_UNLIKELY(rows != shape_.rows || step_bytes != shape_.step_bytes)) configure(rows, step_bytes);
  }

  HWY_INLINE void zero() const {
    Tiles::template zero<kUpperLeft>();
    Tiles::template zero<kUpperRight>();
    if (!has_lower_) return;
    Tiles::template zero<kLowerLeft>();
    Tiles::template zero<kLowerRight>();
  }

  // The stride is in sums.
  template <typename Sum>
  HWY_INLINE void load(const Sum* sums, int64_t stride) const {
    Tiles::template load<kUpperLeft>(sums, stride * kWordBytes);
    Tiles::template load<kUpperRight>(sums + kPanelColumns, stride * kWordBytes);
    if (!has_lower_) return;
    sums += amx::kRegisterRows * stride;
    Tiles::template load<kLowerLeft>(sums, stride * kWordBytes);
    Tiles::template load<kLowerRight>(sums + kPanelColumns, stride * kWordBytes);
  }

  template <typename Sum>
  HWY_INLINE void store(Sum* sums, int64_t stride) const {
    Tiles::template store<kUpperLeft>(sums, stride * kWordBytes);
    Tiles::template store<kUpperRight>(sums + kPanelColumns, stride * kWordBytes);
    if (!has_lower_) return;
    sums += amx::kRegisterRows * stride;
    Tiles::template store<kLowerLeft>(sums, stride * kWordBytes);
    Tiles::template store<kLowerRight>(sums + kPanelColumns, stride * kWordBytes);
  }

  // The rows pass through the first-level cache, and the panels stay there for the next rows. Registers are not
  // renamed, so each is loaded as late as can be, when the last step has finished with it.
  template <TileTerms kTerms>
  HWY_INLINE void add_step(const std::byte* rows, const std::byte* left, const std::byte* right,
                           int64_t line_stride) const {
    Tiles::template stream<kUpperRows>(rows, step_bytes_);
    Tiles::template load<kLeftLines>(left, line_stride);
    Tiles::template multiply<kTerms, kUpperLeft, kUpperRows, kLeftLines>();
    Tiles::template load<kRightLines>(right, line_stride);
    Tiles::template multiply<kTerms, kUpperRight, kUpperRows, kRightLines>();
    if (!has_lower_) return;
    Tiles::template stream<kLowerRows>(rows + amx::kRegisterRows * step_bytes_, step_bytes_);
    Tiles::template multiply<kTerms, kLowerLeft, kLowerRows, kLeftLines>();
    Tiles::template multiply<kTerms, kLowerRight, kLowerRows, kRightLines>();
  }

  // Runs the bare instruction on full registers, and returns the number of operations.
  template <TileTerms kTerms>
  static double run_at_peak(int64_t rounds) {
    // A step takes several times as long as a round of vector instructions.
    const int64_t steps = rounds / 4 + 1;
    // Zeros would draw less power than real operands, and so allow a faster clock.
    alignas(kLineBytes) std::byte operands[kMaxProductRows * kLineBytes];
    for (size_t i = 0; i < sizeof(operands); ++i) operands[i] = static_cast<std::byte>(i % 2 == 0 ? i * 37 : 0x3a);
    const TileSquare square(kMaxProductRows, kLineBytes);
    square.zero();
    square.add_step<kTerms>(operands, operands, operands, kLineBytes);
    for (int64_t step = 1; step < steps; ++step) {
      Tiles::template multiply<kTerms, kUpperLeft, kUpperRows, kLeftLines>();
      Tiles::template multiply<kTerms, kUpperRight, kUpperRows, kRightLines>();
      Tiles::template multiply<kTerms, kLowerLeft, kLowerRows, kLeftLines>();
      Tiles::template multiply<kTerms, kLowerRight, kLowerRows, kRightLines>();
    }
    constexpr int kStepTerms = kTerms == TileTerms::kBytes ? kLineBytes : kLineBytes / 2;
    return 2.0 * kMaxProductRows * kTileColumns * kStepTerms * static_cast<double>(steps);
  }

 private:
  enum Role : int { kUpperLeft, kUpperRight, kLowerLeft, kLowerRight, kUpperRows, kLowerRows, kLeftLines, kRightLines };

  struct Shape {
    int rows;
    int step_bytes;
  };

  static HWY_NOINLINE void configure(int rows, int step_bytes) {
    const int upper = std::min(rows, amx::kRegisterRows);
    amx::TileConfig config;
    for (const int tile : {kUpperLeft, kUpperRight}) config.shape(tile, upper, kLineBytes);
    for (const int tile : {kLowerLeft, kLowerRight}) config.shape(tile, rows - upper, kLineBytes);
    config.shape(kUpperRows, upper, step_bytes);
    config.shape(kLowerRows, rows - upper, step_bytes);
    for (const int tile : {kLeftLines, kRightLines}) config.shape(tile, step_bytes / kWordBytes, kLineBytes);
    Tiles::configure(config);
    shape_ = {rows, step_bytes};
  }

  static inline thread_local Shape shape_{};
  int64_t step_bytes_;
  bool has_lower_;
};

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
