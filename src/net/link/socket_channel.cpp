#include "net/link/socket_channel.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace estafet::net {
namespace {

// A peer that keeps to the window leaves fewer than this waiting, acknowledgements included.
constexpr size_t kMaxPostedFrames = 4 * kWindowFrames;

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

SocketChannel::SocketChannel(SideSocket& socket, std::unique_ptr<Cipher> cipher, std::string arrived, BufferPool& pool)
    : socket_(socket), cipher_(std::move(cipher)), arrived_(std::move(arrived)), pool_(pool), reader_(pool) {
  if (cipher_) cipher_->receive(std::exchange(arrived_, {}));
}

void SocketChannel::post(Frame frame) {
  if (posted_.size() == kMaxPostedFrames) failure_ = "the peer has stopped reading";
  if (!failure_.empty()) return;
  posted_.push_back(std::move(frame));
  flush();
}

void SocketChannel::flush() {
  try {
    socket_.send();
    while (failure_.empty() && (cipher_ ? send_encrypted() : send_plain())) {
    }
  } catch (const Error& error) {
    failure_ = error.what();
  }
}

bool SocketChannel::wants_room() const { return !records_.empty() || can_send_frames() || !failure_.empty(); }

bool SocketChannel::send_plain() {
  if (posted_.empty()) return false;
  const Frame& frame = posted_.front();
  const FramePrefix prefix{frame.head, frame.data.size()};
  const size_t of_prefix = std::min(sent_bytes_, sizeof prefix);
  sent_bytes_ += socket_.send_some(as_text(std::as_bytes(std::span(&prefix, 1))).substr(of_prefix),
                                   as_text(frame.data).substr(sent_bytes_ - of_prefix));
  if (sent_bytes_ < sizeof prefix + frame.data.size()) return false;
  sent_bytes_ = 0;
  posted_.pop_front();
  return true;
}

// One frame at a time, so that its records are still in the processor's cache when they leave.
bool SocketChannel::send_encrypted() {
  if (records_.empty()) {
    if (can_send_frames()) {
      const Frame& frame = posted_.front();
      const FramePrefix prefix{frame.head, frame.data.size()};
      cipher_->encrypt(as_text(std::as_bytes(std::span(&prefix, 1))));
      cipher_->encrypt(as_text(frame.data));
      posted_.pop_front();
    }
    cipher_->take_output(records_);
    if (records_.empty()) return false;
  }
  sent_bytes_ += socket_.send_some(std::string_view(records_).substr(sent_bytes_), {});
  if (sent_bytes_ < records_.size()) return false;
  sent_bytes_ = 0;
  records_.clear();
  return true;
}

std::optional<Frame> SocketChannel::next_frame() {
  if (!failure_.empty()) throw Error(ErrorKind::kUnavailable, failure_);
  while (true) {
    const size_t bytes = cipher_ ? receive_encrypted(reader_.room()) : receive_plain(reader_.room());
    if (bytes == 0) return std::nullopt;
    if (std::optional<Frame> frame = reader_.on_filled(bytes)) return frame;
  }
}

size_t SocketChannel::receive_plain(std::span<char> room) {
  if (arrived_.empty()) return socket_.receive_some(room);
  const size_t bytes = arrived_.copy(room.data(), room.size());
  arrived_.erase(0, bytes);
  return bytes;
}

size_t SocketChannel::receive_encrypted(std::span<char> room) {
  constexpr size_t kReadBytes = size_t{64} << 10U;
  while (true) {
    if (const size_t bytes = cipher_->decrypt(room); bytes > 0) return bytes;
    const Buffer buffer = pool_.take(kReadBytes);
    char* records = reinterpret_cast<char*>(buffer.get());
    const size_t bytes = socket_.receive_some({records, kReadBytes});
    if (bytes == 0) return 0;
    cipher_->receive({records, bytes});
  }
}

}  // namespace estafet::net
