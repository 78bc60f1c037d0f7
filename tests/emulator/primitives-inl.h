#pragma once

#include <cmath>
#include <cstring>
#include <utility>

#include "base/dtype.h"
#include "cuda/kernels/primitives.h"
#include "emulator/block.h"
#include "emulator/settings.h"

// The kernels' primitives on the host.
namespace estafet::emulator {

inline std::byte* device_bytes(const void* address, size_t bytes, size_t alignment) {
  std::byte* found = bytes > 0 ? running.memory->find(address, bytes) : running.shared;
  if (found == nullptr) raise_fault("an access outside the device's allocations");
  if (reinterpret_cast<uintptr_t>(address) % alignment != 0) raise_fault("a misaligned access");
  return found;
}

inline void check_shared(const std::byte* address) {
  const ptrdiff_t offset = address - running.shared;
  if (offset < 0 || offset + cuda::kCopyBytes > running.shared_bytes) raise_fault("an access outside shared memory");
  if (offset % cuda::kCopyBytes != 0) raise_fault("a misaligned access to shared memory");
}

}  // namespace estafet::emulator

namespace estafet::cuda {

template <typename T>
inline T& Global<T>::operator[](int64_t index) const {
  return *reinterpret_cast<T*>(emulator::device_bytes(address + index, sizeof(T), alignof(T)));
}

inline int thread_index() { return emulator::running.thread->index; }
inline int block_index() { return emulator::running.block; }
inline int block_count() { return emulator::running.blocks; }
inline std::byte* shared_memory() { return emulator::running.shared; }
inline void sync_warp() { emulator::stop_at(emulator::Stop::kWarpBarrier); }

inline void sync_block() {
  const bool missing =
      emulator::planted_now == emulator::Planted::kMissingBarrier && emulator::running.thread->committed_groups > 0;
  emulator::stop_at(missing ? emulator::Stop::kWarpBarrier : emulator::Stop::kBlockBarrier);
}

inline uint32_t exchange_lanes(uint32_t value, int mask) {
  emulator::Thread& thread = *emulator::running.thread;
  thread.words[0] = value;
  thread.words[1] = mask;
  emulator::stop_at(emulator::Stop::kExchange);
  return thread.words[2];
}

inline void load_matrices(uint32_t (&fragments)[4], const std::byte* row) {
  emulator::Thread& thread = *emulator::running.thread;
  emulator::check_shared(row);
  thread.row = row;
  emulator::stop_at(emulator::Stop::kLoadMatrices);
  std::memcpy(fragments, thread.words.data(), sizeof fragments);
}

inline void load_transposed_matrices(uint32_t (&fragments)[4], const std::byte* row) {
  emulator::Thread& thread = *emulator::running.thread;
  emulator::check_shared(row);
  thread.row = row;
  emulator::stop_at(emulator::Stop::kLoadTransposed);
  std::memcpy(fragments, thread.words.data(), sizeof fragments);
}

inline void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::Thread& thread = *emulator::running.thread;
  thread.words = {a[0], a[1], a[2], a[3], b0, b1};
  std::memcpy(thread.sums.data(), sums, sizeof sums);
  emulator::stop_at(emulator::Stop::kMultiply);
  std::memcpy(sums, thread.sums.data(), sizeof sums);
}

// The destination is NaN until the wait.
inline void copy_async(std::byte* destination, Global<const std::byte> source, int bytes) {
  emulator::Thread& thread = *emulator::running.thread;
  emulator::check_shared(destination);
  if (bytes < 0 || bytes > kCopyBytes) emulator::raise_fault("a copy of a size that does not exist");
  std::memset(destination, 0xff, kCopyBytes);
  thread.copies.push_back(
      {destination, emulator::device_bytes(source.address, bytes, kCopyBytes), bytes, thread.committed_groups});
}

inline void commit_copies() { ++emulator::running.thread->committed_groups; }

template <int kPending>
inline void wait_for_copies() {
  emulator::Thread& thread = *emulator::running.thread;
  const int pending = kPending + (emulator::planted_now == emulator::Planted::kMissingWait ? 1 : 0);
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->group < thread.committed_groups - pending; ++copy) {
    if (copy->bytes == kCopyBytes) {
      std::memcpy(copy->destination, copy->source, kCopyBytes);
      continue;
    }
    std::memset(copy->destination, 0, kCopyBytes);
    std::memcpy(copy->destination, copy->source, copy->bytes);
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

inline uint32_t atomic_add(uint32_t& word, uint32_t value) { return std::exchange(word, word + value); }
inline uint32_t atomic_or(uint32_t& word, uint32_t value) { return std::exchange(word, word | value); }
inline uint32_t atomic_exchange(uint32_t& word, uint32_t value) { return std::exchange(word, value); }

inline float power_of_two(float exponent) { return exponent < -126 ? 0 : std::exp2(exponent); }
inline float reciprocal(float value) { return 1 / value; }

inline uint32_t pack_bfloat16(float low, float high) {
  return float_to_bfloat16(low) | uint32_t{float_to_bfloat16(high)} << 16U;
}

inline uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32U | low;
  uint32_t result = 0;
  for (unsigned byte = 0; byte < 4; ++byte) {
    result |= static_cast<uint32_t>(bytes >> (8 * (selector >> (4 * byte) & 7U)) & 0xffU) << (8 * byte);
  }
  return result;
}

inline float float16_value(uint16_t bits) { return float16_to_float(bits); }

inline void float8_values(uint32_t codes, float (&values)[4]) {
  for (unsigned byte = 0; byte < 4; ++byte) values[byte] = float8_to_float(static_cast<uint8_t>(codes >> (8 * byte)));
}

}  // namespace estafet::cuda
