#include "net/link/buffer_pool.h"

#include <new>
#include <utility>

namespace estafet::net {
namespace {

constexpr std::align_val_t kBufferAlignment{64};
constexpr size_t kMaxSpareBuffers = 64;
constexpr size_t kMaxWasteFactor = 16;

}  // namespace

void BufferPool::Free::operator()(std::byte* memory) const { ::operator delete(memory, kBufferAlignment); }

BufferPool::Memory BufferPool::allocate(size_t bytes) {
  return Memory(static_cast<std::byte*>(::operator new(bytes, kBufferAlignment)));
}

BufferPool::BufferPool(size_t buffer_bytes) : buffer_bytes_(buffer_bytes) { spares_.reserve(kMaxSpareBuffers); }

Buffer BufferPool::take(size_t bytes) {
  if (bytes > buffer_bytes_ || bytes < buffer_bytes_ / kMaxWasteFactor) return allocate(bytes);
  if (spares_.empty()) spares_.push_back(allocate(buffer_bytes_));
  std::byte* memory = spares_.back().release();
  spares_.pop_back();
  return {memory, [this](std::byte* returned) {
            Memory spare(returned);
            if (spares_.size() < kMaxSpareBuffers) spares_.push_back(std::move(spare));
          }};
}

}  // namespace estafet::net
