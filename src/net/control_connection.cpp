#include "net/control_connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <thread>

#include "base/error.h"

namespace estafet::net {
namespace {

constexpr Duration kRedialInterval = std::chrono::milliseconds(200);
constexpr Duration kLongestDial = std::chrono::seconds(5);
// A sender is often put to sleep by the very peer that it wakes, with the lock in hand.
constexpr Duration kLongestTurn = std::chrono::milliseconds(250);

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
  const std::unique_lock lock(sending_, kLongestTurn);
  if (lock && wait_for_descriptor(socket_.descriptor(), POLLOUT, Clock::now())) write_message(message);
}

void ControlConnection::write_message(std::string_view message) {
  const uint64_t size = message.size();
  if (!write_all({reinterpret_cast<const char*>(&size), sizeof size}, size > 0 ? MSG_MORE : 0) ||
      !write_all(message, 0)) {
    shutdown(socket_.descriptor(), SHUT_WR);
  }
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
    const ssize_t received = recv(socket_.descriptor(), bytes + filled, size - filled, 0);
    if (received > 0) {
      filled += received;
    } else if (received == 0) {
      fail(ErrorKind::kUnavailable, "the connection was closed");
    } else if (errno != EAGAIN && errno != EINTR) {
      fail(ErrorKind::kUnavailable, "{}", system_error_text());
    } else if (!wait_for_descriptor(socket_.descriptor(), POLLIN, deadline)) {
      fail(ErrorKind::kUnavailable, "the peer is silent");
    }
  }
}

}  // namespace estafet::net
