#include "messaging/socket.h"

#include <zmq.h>

#include <array>
#include <cerrno>
#include <chrono>

#include "base/error.h"

namespace estafet::messaging {
namespace {

// Without these, a peer whose machine vanished would never be dialled again.
constexpr int kProbeAfterSeconds = 4;
constexpr int kProbeIntervalSeconds = 2;
constexpr int kProbeCount = 3;
constexpr std::array kSocketTypes{ZMQ_DEALER, ZMQ_ROUTER, ZMQ_PUB, ZMQ_SUB};  // by SocketKind

int end_context(void* context) {
  while (zmq_ctx_term(context) != 0 && zmq_errno() == EINTR) {
  }
  return 0;
}

const char* last_error() { return zmq_strerror(zmq_errno()); }

}  // namespace

Socket::Socket(SocketKind kind, size_t max_frame_bytes)
    : context_(zmq_ctx_new(), end_context),
      socket_(zmq_socket(context_.get(), kSocketTypes[static_cast<size_t>(kind)]), zmq_close) {
  if (!socket_) fail(ErrorKind::kUnavailable, "cannot open a ZeroMQ socket: {}", last_error());
  const auto limit = static_cast<int64_t>(max_frame_bytes);
  ESTAFET_CHECK(zmq_setsockopt(socket_.get(), ZMQ_MAXMSGSIZE, &limit, sizeof limit) == 0);
  set_option(ZMQ_LINGER, 0);
  set_option(ZMQ_IMMEDIATE, 1);
  set_option(ZMQ_TCP_KEEPALIVE, 1);
  set_option(ZMQ_TCP_KEEPALIVE_IDLE, kProbeAfterSeconds);
  set_option(ZMQ_TCP_KEEPALIVE_INTVL, kProbeIntervalSeconds);
  set_option(ZMQ_TCP_KEEPALIVE_CNT, kProbeCount);
  if (kind == SocketKind::kSubscriber) zmq_setsockopt(socket_.get(), ZMQ_SUBSCRIBE, "", 0);
}

void Socket::limit_queues(int messages) {
  set_option(ZMQ_SNDHWM, messages);
  set_option(ZMQ_RCVHWM, messages);
}

void Socket::set_option(int name, int value) { zmq_setsockopt(socket_.get(), name, &value, sizeof value); }

std::string Socket::address_of(const Endpoint& endpoint) {
  // With this always on, a name that has both kinds of address would be dialled over IPv6 alone.
  set_option(ZMQ_IPV6, endpoint.host.find(':') != std::string::npos ? 1 : 0);
  return "tcp://" + endpoint.to_string();
}

int Socket::bind(const Endpoint& endpoint) {
  if (zmq_bind(socket_.get(), address_of(endpoint).c_str()) != 0) {
    fail(ErrorKind::kUnavailable, "cannot listen on {}: {}", endpoint.to_string(), last_error());
  }
  std::array<char, 256> bound{};
  size_t size = bound.size();
  ESTAFET_CHECK(zmq_getsockopt(socket_.get(), ZMQ_LAST_ENDPOINT, bound.data(), &size) == 0);
  return parse_endpoint(bound.data()).value().port;
}

void Socket::connect(const Endpoint& endpoint) {
  if (zmq_connect(socket_.get(), address_of(endpoint).c_str()) != 0) {
    fail(ErrorKind::kInvalid, "cannot connect to {}: {}", endpoint.to_string(), last_error());
  }
}

bool Socket::send(const Frames& frames) {
  for (const std::string& frame : frames) {
    const int flags = ZMQ_DONTWAIT | (&frame == &frames.back() ? 0 : ZMQ_SNDMORE);
    if (zmq_send(socket_.get(), frame.data(), frame.size(), flags) < 0) return false;
  }
  return true;
}

std::optional<Frames> Socket::receive(Duration timeout) {
  set_option(ZMQ_RCVTIMEO, static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(timeout).count()));
  zmq_msg_t frame;
  zmq_msg_init(&frame);
  const std::unique_ptr<zmq_msg_t, int (*)(zmq_msg_t*)> owner(&frame, zmq_msg_close);
  Frames frames;
  do {
    if (zmq_msg_recv(&frame, socket_.get(), 0) < 0) return std::nullopt;
    frames.emplace_back(static_cast<const char*>(zmq_msg_data(&frame)), zmq_msg_size(&frame));
  } while (zmq_msg_more(&frame) != 0);
  return frames;
}

void Socket::interrupt() { zmq_ctx_shutdown(context_.get()); }

}  // namespace estafet::messaging
