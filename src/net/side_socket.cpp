#include "net/side_socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <utility>

#include "base/endpoint.h"
#include "base/error.h"

namespace estafet::net {
namespace {

// A machine that vanishes sends nothing. These find it out within ten seconds.
constexpr int kProbeAfterSeconds = 4;
constexpr int kProbeIntervalSeconds = 2;
constexpr int kProbeCount = 3;

FileDescriptor open_stream_socket(const IpAddress& address) {
  FileDescriptor opened(socket(address.is_v4() ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (opened.get() < 0) fail(ErrorKind::kUnavailable, "cannot open a socket: {}", system_error_text());
  return opened;
}

void set_option(const FileDescriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

bool bind_to(const FileDescriptor& socket, const IpAddress& address, int port) {
  const sockaddr_storage storage = address.to_socket(port);
  return bind(socket.get(), reinterpret_cast<const sockaddr*>(&storage), sizeof storage) == 0;
}

bool is_port(int port) { return port >= 0 && port <= kHighestPort; }

}  // namespace

SideSocket::SideSocket(FileDescriptor socket) : socket_(std::move(socket)) {
  set_option(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket_, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket_, IPPROTO_TCP, TCP_KEEPIDLE, kProbeAfterSeconds);
  set_option(socket_, IPPROTO_TCP, TCP_KEEPINTVL, kProbeIntervalSeconds);
  set_option(socket_, IPPROTO_TCP, TCP_KEEPCNT, kProbeCount);
}

SideSocket SideSocket::dial(const IpAddress& source, const IpAddress& peer, int port) {
  if (!is_port(port) || port == 0) fail(ErrorKind::kInvalid, "{} is not a port", port);
  FileDescriptor socket = open_stream_socket(peer);
  // The peer's allow-list should see the address that this instance goes by.
  const bool from_source = source.is_v4() == peer.is_v4() && source.is_loopback() == peer.is_loopback();
  const sockaddr_storage storage = peer.to_socket(port);
  if ((from_source && !bind_to(socket, source, 0)) ||
      (connect(socket.get(), reinterpret_cast<const sockaddr*>(&storage), sizeof storage) != 0 &&
       errno != EINPROGRESS)) {
    fail(ErrorKind::kUnavailable, "{}", system_error_text());
  }
  return SideSocket(std::move(socket));
}

void SideSocket::send(std::string_view bytes) {
  unsent_ += bytes;
  if (!unsent_.empty()) unsent_.erase(0, transmit(unsent_, {}));
}

size_t SideSocket::send_some(std::string_view first, std::string_view second) {
  send();
  return has_unsent() ? 0 : transmit(first, second);
}

// After a failure everything counts as sent, and receive_some() reports the error.
size_t SideSocket::transmit(std::string_view first, std::string_view second) {
  std::array<iovec, 2> pieces{
      {{const_cast<char*>(first.data()), first.size()}, {const_cast<char*>(second.data()), second.size()}}};
  const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
  if (send_error_ == 0) {
    const ssize_t sent = sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
    if (sent >= 0) return sent;
    if (errno == EAGAIN || errno == EINTR) return 0;
    send_error_ = errno;
  }
  return first.size() + second.size();
}

std::string SideSocket::receive() {
  std::array<char, 4096> buffer{};
  return {buffer.data(), receive_some(buffer)};
}

size_t SideSocket::receive_some(std::span<char> buffer) {
  const ssize_t received = recv(socket_.get(), buffer.data(), buffer.size(), 0);
  if (received > 0) return received;
  if (send_error_ != 0) {
    errno = send_error_;
  } else if (received == 0) {
    fail(ErrorKind::kUnavailable, "the peer has gone");
  } else if (errno == EAGAIN || errno == EINTR) {
    return 0;
  }
  fail(ErrorKind::kUnavailable, "{}", system_error_text());
}

SideListener::SideListener(const IpAddress& address, int port, std::string_view purpose, std::string_view port_setting)
    : socket_(open_stream_socket(address)) {
  if (!is_port(port)) fail(ErrorKind::kInvalid, "{} must be from 0 to 65535, not {}", port_setting, port);
  set_option(socket_, SOL_SOCKET, SO_REUSEADDR, 1);
  if (!address.is_v4()) set_option(socket_, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (!bind_to(socket_, address, port) || listen(socket_.get(), SOMAXCONN) != 0) {
    const std::string cause = system_error_text();
    fail(ErrorKind::kUnavailable, "cannot open {} on {}: {}. Give each instance its own {}", purpose,
         Endpoint{address.to_string(), port}.to_string(), cause, port_setting);
  }
  sockaddr_in6 bound{};  // the port is at the same place in both families
  socklen_t length = sizeof bound;
  ESTAFET_CHECK(getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&bound), &length) == 0);
  port_ = ntohs(bound.sin6_port);
}

std::optional<SideListener::Caller> SideListener::accept() {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  FileDescriptor socket(accept4(socket_.get(), address, &length, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (socket.get() >= 0) return Caller{SideSocket(std::move(socket)), *IpAddress::from_socket(address)};
  if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
    fail(ErrorKind::kOverloaded, "{}", system_error_text());
  }
  return std::nullopt;
}

}  // namespace estafet::net
