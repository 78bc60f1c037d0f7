#include "net/control_connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <thread>

#include "base/error.h"
#include "net/link/handshake.h"

namespace estafet::net {
namespace {

constexpr Duration kRedialInterval = std::chrono::milliseconds(200);
constexpr Duration kLongestDial = std::chrono::seconds(5);
// How long offer() waits for another sender, which the peer that it wakes often preempts while it holds the lock.
constexpr Duration kLongestOfferWait = std::chrono::milliseconds(250);
constexpr size_t kRecordBytes = size_t{16} << 10U;  // the most that TLS puts in one

// Whether `descriptor` became ready for `events` in time.
bool wait_for_descriptor(int descriptor, int16_t events, std::optional<Time> deadline = std::nullopt) {
  pollfd wanted{.fd = descriptor, .events = events};
  while (true) {
    const Duration left = deadline ? std::max(*deadline - Clock::now(), Duration{}) : Duration{};
    const auto milliseconds = static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count());
    const int ready = poll(&wanted, 1, deadline ? milliseconds : -1);
    if (ready >= 0 || errno != EINTR) return ready != 0;
  }
}

SideSocket dial_and_wait(const IpAddress& address, int port) {
  SideSocket socket = SideSocket::dial(*IpAddress::parse(address.is_v4() ? "0.0.0.0" : "::"), address, port);
  int error = ETIMEDOUT;
  socklen_t size = sizeof error;
  if (wait_for_descriptor(socket.descriptor(), POLLOUT, Clock::now() + kLongestDial)) {
    getsockopt(socket.descriptor(), SOL_SOCKET, SO_ERROR, &error, &size);
  }
  if (error == 0) return socket;
  errno = error;
  fail(ErrorKind::kUnavailable, "{}", system_error_text());
}

}  // namespace

std::unique_ptr<ControlConnection> ControlConnection::dial(const Endpoint& peer, Duration patience) {
  for (const Time deadline = Clock::now() + patience;; std::this_thread::sleep_for(kRedialInterval)) {
    try {
      return std::make_unique<ControlConnection>(dial_and_wait(resolve_host(peer.host).front(), peer.port));
    } catch (const Error& error) {
      if (Clock::now() < deadline) continue;
      fail(ErrorKind::kUnavailable, "nothing answered at {} within {:g} s: {}", peer.to_string(), to_seconds(patience),
           error.what());
    }
  }
}

void ControlConnection::shake_hands(Role role, const std::string& secret, Duration patience) {
  const Time deadline = Clock::now() + patience;
  Handshake handshake(role, {.secret = secret});
  std::array<char, 1024> buffer{};
  for (write_all(handshake.take_output(), 0); !handshake.hands_over_socket(); write_all(handshake.take_output(), 0)) {
    try {
      handshake.receive({buffer.data(), read_some(buffer.data(), buffer.size(), deadline)});
    } catch (const Error&) {
      write_all(handshake.take_output(), 0);
      throw;
    }
  }
  arrived_ = handshake.take_rest();
  cipher_ = handshake.make_cipher();
  if (!cipher_) return;
  decrypt(std::exchange(arrived_, {}));
  for (write_encrypted({}); !cipher_->is_established(); write_encrypted({})) read_encrypted(deadline);
}

void ControlConnection::send(std::string_view message) {
  const std::scoped_lock lock(sending_);
  std::unique_lock queue_lock(queueing_);
  const std::vector<std::string> earlier = std::exchange(queued_, {});
  queue_lock.unlock();
  for (const std::string& each : earlier) write_message(each);
  write_message(message);
}

void ControlConnection::send_later(std::string message) {
  const std::scoped_lock lock(queueing_);
  queued_.push_back(std::move(message));
}

void ControlConnection::offer(std::string_view message) {
  const std::unique_lock lock(sending_, kLongestOfferWait);
  if (lock && wait_for_descriptor(socket_.descriptor(), POLLOUT, Clock::now())) write_message(message);
}

void ControlConnection::write_message(std::string_view message) {
  const uint64_t size = message.size();
  const std::string_view prefix(reinterpret_cast<const char*>(&size), sizeof size);
  bool written = true;
  if (cipher_) {
    const std::string piece = std::string(prefix).append(message.substr(0, kRecordBytes - prefix.size()));
    written = write_encrypted(piece);
    for (size_t at = piece.size() - prefix.size(); written && at < size; at += 4 * kRecordBytes) {
      written = write_encrypted(message.substr(at, 4 * kRecordBytes));
    }
  } else {
    written = write_all(prefix, size > 0 ? MSG_MORE : 0) && write_all(message, 0);
  }
  if (!written) shutdown(socket_.descriptor(), SHUT_WR);
}

bool ControlConnection::write_encrypted(std::string_view bytes) {
  std::string records;
  try {
    const std::scoped_lock lock(ciphering_);
    cipher_->encrypt(bytes);
    cipher_->take_output(records);
  } catch (const Error&) {
    return false;
  }
  return write_all(records, 0);
}

std::string ControlConnection::receive(size_t max_bytes, std::optional<Duration> patience) {
  const std::optional<Time> deadline = patience ? std::optional(Clock::now() + *patience) : std::nullopt;
  uint64_t size = 0;
  read_all(reinterpret_cast<char*>(&size), sizeof size, deadline);
  if (size > max_bytes) fail(ErrorKind::kUnavailable, "the peer's message is longer than {} bytes", max_bytes);
  std::string message(size, '\0');
  read_all(message.data(), size, deadline);
  return message;
}

void ControlConnection::close() { shutdown(socket_.descriptor(), SHUT_RDWR); }

bool ControlConnection::write_all(std::string_view bytes, int flags) {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(socket_.descriptor(), bytes.data(), bytes.size(), flags | MSG_NOSIGNAL);
    if (sent >= 0) {
      bytes.remove_prefix(sent);
    } else if (errno == EAGAIN || errno == EINTR) {
      wait_for_descriptor(socket_.descriptor(), POLLOUT);
    } else {
      return false;
    }
  }
  return true;
}

void ControlConnection::read_all(char* bytes, size_t size, std::optional<Time> deadline) {
  for (size_t filled = 0; filled < size;) {
    if (!arrived_.empty()) {
      const size_t taken = arrived_.copy(bytes + filled, size - filled);
      arrived_.erase(0, taken);
      filled += taken;
    } else if (cipher_) {
      read_encrypted(deadline);
    } else {
      filled += read_some(bytes + filled, size - filled, deadline);
    }
  }
}

size_t ControlConnection::read_some(char* bytes, size_t size, std::optional<Time> deadline) {
  while (true) {
    const ssize_t received = recv(socket_.descriptor(), bytes, size, 0);
    if (received > 0) return received;
    if (received == 0) fail(ErrorKind::kUnavailable, "the connection was closed");
    if (errno != EAGAIN && errno != EINTR) fail(ErrorKind::kUnavailable, "{}", system_error_text());
    if (!wait_for_descriptor(socket_.descriptor(), POLLIN, deadline)) {
      fail(ErrorKind::kUnavailable, "the peer is silent");
    }
  }
}

void ControlConnection::read_encrypted(std::optional<Time> deadline) {
  std::array<char, 2 * kRecordBytes> records;
  decrypt({records.data(), read_some(records.data(), records.size(), deadline)});
}

void ControlConnection::decrypt(std::string_view records) {
  const std::scoped_lock lock(ciphering_);
  cipher_->receive(records);
  std::array<char, kRecordBytes> plain;
  while (const size_t size = cipher_->decrypt(plain)) arrived_.append(plain.data(), size);
}

}  // namespace estafet::net
