#include "net/link/frame.h"

#include <new>
#include <utility>

#include "base/error.h"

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

std::span<char> FrameReader::room() {
  const std::span<char> whole = data_ ? std::span(reinterpret_cast<char*>(data_.get()), prefix_.data_bytes)
                                      : std::span(reinterpret_cast<char*>(&prefix_), sizeof prefix_);
  return whole.subspan(filled_);
}

std::optional<Frame> FrameReader::on_filled(size_t bytes) {
  filled_ += bytes;
  if (!room().empty()) return std::nullopt;
  filled_ = 0;
  if (!data_) {
    if (prefix_.data_bytes > kNetworkFrameBytes) fail(ErrorKind::kUnavailable, "a damaged frame arrived");
    data_ = pool_.take(prefix_.data_bytes);
    if (prefix_.data_bytes > 0) return std::nullopt;
  }
  const std::span<const std::byte> data(data_.get(), prefix_.data_bytes);
  return Frame{prefix_.head, data, std::exchange(data_, nullptr)};
}

}  // namespace estafet::net
