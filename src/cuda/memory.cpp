#include "cuda/memory.h"

#include <algorithm>
#include <utility>

#include "base/types.h"

namespace estafet::cuda {

Allocation::Allocation(std::shared_ptr<Device> device, MemoryKind kind, size_t bytes) : size_(bytes) {
  auto* memory = static_cast<std::byte*>(device->allocate(kind, std::max<size_t>(bytes, 1)));
  memory_ = {memory, Release{std::move(device), kind}};
}

std::byte* Arena::take(size_t bytes) {
  constexpr size_t kFirstChunkBytes = size_t{256} << 10U;
  bytes = round_up<size_t>(bytes, kCopyBytes);
  for (; chunk_ < chunks_.size() && offset_ + bytes > chunks_[chunk_].size(); offset_ = 0) ++chunk_;
  if (chunk_ == chunks_.size()) {
    chunks_.emplace_back(device_, kind_,
                         std::max(bytes, chunks_.empty() ? kFirstChunkBytes : 2 * chunks_.back().size()));
  }
  taken_ += bytes;
  return chunks_[chunk_].data() + std::exchange(offset_, offset_ + bytes);
}

void Arena::reset() { chunk_ = offset_ = taken_ = 0; }

}  // namespace estafet::cuda
