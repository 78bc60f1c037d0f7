#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/endpoint.h"
#include "base/types.h"
#include "net/link/cipher.h"
#include "net/side_socket.h"

namespace estafet::net {

// Whole messages, in order, over TCP, between the processes of one server. Calls sleep until they are done. One
// thread receives, and any may send or close.
class ControlConnection {
 public:
  static constexpr size_t kMaxMessageBytes = size_t{1} << 31U;

  explicit ControlConnection(SideSocket socket) : socket_(std::move(socket)) {}
  // Keeps trying, since the peer may start later. Throws kUnavailable with the last failure.
  static std::unique_ptr<ControlConnection> dial(const Endpoint& peer, Duration patience);

  // Before any message: both sides prove that they have the same secret, which may be empty. With one, all that
  // follows is encrypted. Throws kUnavailable with the reason.
  void shake_hands(Role role, const std::string& secret, Duration patience);

  // Readable when input arrives. Ask has_buffered_input() before sleeping on it.
  int descriptor() const { return socket_.descriptor(); }
  bool has_buffered_input() const { return !arrived_.empty(); }
  // A failure shows in receive().
  void send(std::string_view message);
  // Never waits. The message goes ahead of the next one that send() is given.
  void send_later(std::string message);
  // Sends a short message, unless the peer has stopped reading. It waits only a moment for another sender.
  void offer(std::string_view message);
  // Throws kUnavailable once the connection has ended, or at a message that is too long or too late.
  std::string receive(size_t max_bytes = kMaxMessageBytes, std::optional<Duration> patience = std::nullopt);
  // Wakes the calls that wait. What was sent is still delivered.
  void close();

 private:
  void write_message(std::string_view message);
  bool write_encrypted(std::string_view bytes);
  bool write_all(std::string_view bytes, int flags);
  void read_all(char* bytes, size_t size, std::optional<Time> deadline);
  size_t read_some(char* bytes, size_t size, std::optional<Time> deadline);
  // Adds what comes next to `arrived_`.
  void read_encrypted(std::optional<Time> deadline);
  void decrypt(std::string_view records);

  SideSocket socket_;
  std::unique_ptr<Cipher> cipher_;
  std::mutex ciphering_;  // never held while waiting for the socket
  std::string arrived_;
  std::timed_mutex sending_;
  std::mutex queueing_;
  std::vector<std::string> queued_;
};

}  // namespace estafet::net
