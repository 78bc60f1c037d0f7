#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "net/link/cipher.h"
#include "net/link/frame.h"
#include "net/side_socket.h"

namespace estafet::net {

// Carries frames on the connection that has passed the handshake, so there is no second port to guard.
class SocketChannel {
 public:
  // `arrived` has been read from the socket already. Without a cipher, frames travel as they are.
  SocketChannel(SideSocket& socket, std::unique_ptr<Cipher> cipher, std::string arrived, BufferPool& pool);

  // These never wait or throw. A failure shows in next_frame().
  void post(Frame frame);
  void flush();
  // Whether flush() has more to do once the socket has room.
  bool wants_room() const;

  // Empty if none has arrived whole, and then it is safe to sleep on the socket. Throws kUnavailable at the end.
  std::optional<Frame> next_frame();

 private:
  bool can_send_frames() const { return !posted_.empty() && (!cipher_ || cipher_->is_established()); }
  // These two return whether all that they began has left, so that more may follow.
  bool send_plain();
  bool send_encrypted();
  size_t receive_plain(std::span<char> room);
  size_t receive_encrypted(std::span<char> room);

  SideSocket& socket_;
  std::unique_ptr<Cipher> cipher_;
  std::deque<Frame> posted_;
  std::string records_;    // the cipher's output, which is being sent
  size_t sent_bytes_ = 0;  // of records_, or else of the first posted frame with its prefix
  std::string failure_;
  std::string arrived_;
  BufferPool& pool_;
  FrameReader reader_;
};

}  // namespace estafet::net
