#pragma once

#include "cuda/kernels/primitives.h"

// The only inline PTX of the kernels.
namespace estafet::cuda {

template <typename T>
ESTAFET_DEVICE T& Global<T>::operator[](int64_t index) const {
  // Without this, a pointer that was itself loaded would be followed by slower, generic instructions.
  __builtin_assume(__isGlobal(address));
  return address[index];
}

ESTAFET_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
ESTAFET_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }
ESTAFET_DEVICE int block_count() { return static_cast<int>(gridDim.x); }

ESTAFET_DEVICE std::byte* shared_memory() {
  extern __shared__ __align__(128) std::byte block_memory[];
  return block_memory;
}

ESTAFET_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

ESTAFET_DEVICE void sync_block() { __syncthreads(); }
ESTAFET_DEVICE void sync_warp() { __syncwarp(); }
ESTAFET_DEVICE uint32_t exchange_lanes(uint32_t value, int mask) { return __shfl_xor_sync(~0U, value, mask); }

ESTAFET_DEVICE void load_matrices(uint32_t (&fragments)[4], const std::byte* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])
               : "r"(shared_address(row))
               : "memory");
}

ESTAFET_DEVICE void load_transposed_matrices(uint32_t (&fragments)[4], const std::byte* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])
               : "r"(shared_address(row))
               : "memory");
}

ESTAFET_DEVICE void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

ESTAFET_DEVICE void copy_async(std::byte* destination, Global<const std::byte> source, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(destination)), "l"(source.address), "r"(bytes)
               : "memory");
}

ESTAFET_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPending>
ESTAFET_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
}

ESTAFET_DEVICE uint32_t atomic_add(uint32_t& word, uint32_t value) { return atomicAdd(&word, value); }
ESTAFET_DEVICE uint32_t atomic_or(uint32_t& word, uint32_t value) { return atomicOr(&word, value); }
ESTAFET_DEVICE uint32_t atomic_exchange(uint32_t& word, uint32_t value) { return atomicExch(&word, value); }

ESTAFET_DEVICE float power_of_two(float exponent) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
  return result;
}

ESTAFET_DEVICE float reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

ESTAFET_DEVICE uint32_t pack_bfloat16(float low, float high) {
  uint32_t result;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  return result;
}

ESTAFET_DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  return __byte_perm(low, high, selector);
}

ESTAFET_DEVICE float float16_value(uint16_t bits) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
  return result;
}

ESTAFET_DEVICE void float8_values(uint32_t codes, float (&values)[4]) {
  ESTAFET_UNROLL
  for (int pair = 0; pair < 2; ++pair) {
#if __CUDA_ARCH__ >= 890
    constexpr float kFactor = 1;
    uint32_t halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<uint16_t>(codes >> (16 * pair))));
#else
    // With one more bit of exponent, a code is a float16 of 2^-8 times its value.
    constexpr float kFactor = 0x1p8F;
    const uint32_t tops = __byte_perm(codes, 0, pair == 0 ? 0x1404 : 0x3424);
    const uint32_t halves = (tops & 0x80008000U) | (tops >> 1U & 0x3f803f80U);
#endif
    values[2 * pair] = float16_value(static_cast<uint16_t>(halves)) * kFactor;
    values[2 * pair + 1] = float16_value(static_cast<uint16_t>(halves >> 16U)) * kFactor;
  }
}

}  // namespace estafet::cuda
