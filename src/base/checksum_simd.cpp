#include "base/hash.h"

// The packaged library holds only the baseline instruction set's XXH3, which would set the pace of a KV transfer.
// These switches make its header define the wider variants too. All of them give the same result.
#define XXH_INLINE_ALL
#ifdef __x86_64__
#include <immintrin.h>
#define XXH_X86DISPATCH
#define XXH_DISPATCH_AVX2 1
#define XXH_DISPATCH_AVX512 1
#define XXH_TARGET_AVX2 __attribute__((target("avx2")))
#define XXH_TARGET_AVX512 __attribute__((target("avx512f")))
#endif
#include <xxhash.h>

namespace estafet {

#ifdef __x86_64__
namespace {

XXH_TARGET_AVX2 uint64_t long_checksum_avx2(const void* data, size_t size, uint64_t seed) {
  return XXH3_hashLong_64b_withSeed_internal(data, size, seed, XXH3_accumulate_avx2, XXH3_scrambleAcc_avx2,
                                             XXH3_initCustomSecret_avx2);
}

XXH_TARGET_AVX512 uint64_t long_checksum_avx512(const void* data, size_t size, uint64_t seed) {
  return XXH3_hashLong_64b_withSeed_internal(data, size, seed, XXH3_accumulate_avx512, XXH3_scrambleAcc_avx512,
                                             XXH3_initCustomSecret_avx512);
}

}  // namespace
#endif

uint64_t checksum(const void* data, size_t size, uint64_t seed) {
#ifdef __x86_64__
  if (size > XXH3_MIDSIZE_MAX) {
    if (__builtin_cpu_supports("avx512f")) return long_checksum_avx512(data, size, seed);
    if (__builtin_cpu_supports("avx2")) return long_checksum_avx2(data, size, seed);
  }
#endif
  return XXH3_64bits_withSeed(data, size, seed);
}

}  // namespace estafet
