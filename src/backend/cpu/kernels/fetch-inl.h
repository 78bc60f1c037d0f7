// Highway includes this file once for each instruction set.
#if defined(ESTAFET_CPU_FETCH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ESTAFET_CPU_FETCH_INL_H
#undef ESTAFET_CPU_FETCH_INL_H
#else
#define ESTAFET_CPU_FETCH_INL_H
#endif

#include <cstddef>
#include <cstdint>

#include "backend/cpu/kernels/panel.h"
#include "backend/cpu/kernels/vector-inl.h"

// Fetching from memory ahead of a product.

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

// A core has only a dozen lines on their way from memory at a time, and its hardware prefetcher many more. On Intel's
// servers that prefetcher follows only fetches into the first-level cache, and one sweep in each page. So with AVX-512,
// eight sweeps into that cache are a fifth faster.
inline constexpr int kFetchLocality = kLanes == 16 ? 3 : 2;
inline constexpr uintptr_t kFetchSweeps = kLanes == 16 ? 8 : 4;
inline constexpr uintptr_t kWindowBytes = 32768;
inline constexpr int kLinePairBytes = 2 * kLineBytes;

HWY_INLINE void fetch_line(const std::byte* line) { __builtin_prefetch(line, 0, kFetchLocality); }

// Memory serves several sweeps faster than one. So while a window of addresses is read in order, the next is fetched
// as sweeps that take turns. This is the pair of lines to fetch as the one at `read` is read.
HWY_INLINE const std::byte* in_next_window(const std::byte* read) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(read) % kWindowBytes;
  const uintptr_t turn = offset / kLinePairBytes;
  return read - offset + kWindowBytes + turn % kFetchSweeps * (kWindowBytes / kFetchSweeps) +
         turn / kFetchSweeps * kLinePairBytes;
}

HWY_INLINE void fetch_line_pair(const std::byte* place, bool by_windows) {
  if (by_windows) {
    fetch_line(in_next_window(place));
    fetch_line(in_next_window(place) + kLineBytes);
  } else {
    __builtin_prefetch(place, 0, 2);
    __builtin_prefetch(place + kLineBytes, 0, 2);
  }
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
