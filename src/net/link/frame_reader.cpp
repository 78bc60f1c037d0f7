#include "net/link/frame_reader.h"

#include <utility>

#include "base/error.h"

namespace estafet::net {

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
