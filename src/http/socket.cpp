#include "http/socket.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <boost/asio/post.hpp>
#include <cerrno>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "http/asio.h"
#include "http/tls.h"

namespace estafet::http {
namespace {

bool is_lack_of_resources(int error) {
  return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM;
}

}  // namespace

struct Socket::State {
  using Connected = std::function<void(const std::string&)>;
  using TlsAttempt = std::function<TlsSession::Step()>;
  using TlsDone = std::function<void(TlsSession::Step)>;

  explicit State(Stream::socket given) : socket(std::move(given)) {}

  void try_addresses(Addresses addresses, Connected done) {
    const Tcp::endpoint address = addresses.front();
    addresses.erase(addresses.begin());
    socket.async_connect(Stream::endpoint(address),
                         [this, rest = std::move(addresses), done = std::move(done)](ErrorCode error) {
                           if (!error) {
                             set_no_delay();
                             return done({});
                           }
                           lacked_resources = is_lack_of_resources(error.value());
                           if (closed || rest.empty() || lacked_resources) return done(error.message());
                           socket.close(error);
                           try_addresses(rest, done);
                         });
  }

  void resolve_and_connect(const Endpoint& endpoint, Connected done) {
    ErrorCode not_numeric;
    const asio::ip::address address = asio::ip::make_address(endpoint.host, not_numeric);
    if (!not_numeric) return try_addresses({Tcp::endpoint(address, endpoint.port)}, std::move(done));
    resolver.emplace(socket.get_executor());
    resolver->async_resolve(
        endpoint.host, std::to_string(endpoint.port), Tcp::resolver::numeric_service,
        [this, done = std::move(done)](const ErrorCode& error, const Tcp::resolver::results_type& results) {
          // A resolver that cannot open its files reports an unknown name.
          lacked_resources = results.empty() && !FileDescriptor(eventfd(0, EFD_CLOEXEC));
          if (closed || results.empty()) return done("cannot resolve the host: " + error.message());
          try_addresses(distinct_addresses(results), done);
        });
  }

  // For OpenSSL, which reads and writes it directly.
  int non_blocking_descriptor() {
    ErrorCode error;
    socket.non_blocking(true, error);
    if (error) fail(ErrorKind::kUnavailable, "cannot start TLS: {}", error.message());
    return socket.native_handle();
  }

  void shake_hands(const std::string& host, const Connected& done) {
    try {
      tls = TlsSession::as_client(non_blocking_descriptor(), host);
    } catch (const Error& error) {
      return done(error.what());
    }
    run_tls([this] { return tls->handshake(); },
            [this, done](TlsSession::Step step) {
              done(step.state == TlsSession::State::kDone ? "" : "TLS failed: " + tls->failure());
            });
  }

  void run_tls(TlsAttempt attempt, TlsDone done) {
    asio::post(socket.get_executor(), [this, attempt = std::move(attempt), done = std::move(done)]() mutable {
      repeat_tls(std::move(attempt), std::move(done));
    });
  }

  // Once the socket is closed its descriptor may be another connection's, so OpenSSL must not touch it.
  void repeat_tls(TlsAttempt attempt, TlsDone done) {
    using enum TlsSession::State;
    const TlsSession::Step step = closed ? TlsSession::Step{.state = kEnded} : attempt();
    if (step.state == kDone || step.state == kEnded) return done(step);
    socket.async_wait(step.state == kNeedsInput ? Stream::socket::wait_read : Stream::socket::wait_write,
                      [this, attempt = std::move(attempt), done = std::move(done)](const ErrorCode& error) mutable {
                        if (error) return done({.state = kEnded});
                        repeat_tls(std::move(attempt), std::move(done));
                      });
  }

  void set_no_delay() {
    ErrorCode ignored;
    socket.set_option(Tcp::no_delay(true), ignored);
  }

  // An IPv4 client of an IPv6 socket is given as IPv4. Unspecified if the peer has already gone.
  asio::ip::address peer() const {
    ErrorCode ignored;
    asio::ip::address address = as_tcp(socket.remote_endpoint(ignored)).address();
    if (!address.is_v6() || !address.to_v6().is_v4_mapped()) return address;
    return asio::ip::make_address_v4(asio::ip::v4_mapped, address.to_v6());
  }

  Stream::socket socket;
  std::optional<uint32_t> peer_user;
  std::optional<Tcp::resolver> resolver;
  std::optional<TlsSession> tls;
  bool closed = false;
  bool lacked_resources = false;
  std::array<char, 16384> input;
};

Socket::Socket(EventLoop& loop) : state_(std::make_unique<State>(Stream::socket(loop.context().io))) {}

Socket::Socket(AcceptedSocket accepted) : state_(std::make_unique<State>(std::move(accepted.socket))) {
  ErrorCode ignored;
  if (state_->socket.local_endpoint(ignored).protocol().family() != AF_UNIX) {
    state_->set_no_delay();
    return;
  }
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(state_->socket.native_handle(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0) {
    state_->peer_user = peer.uid;
  }
}

Socket::Socket(Socket&& other) noexcept = default;
Socket::~Socket() = default;

void Socket::connect(const Endpoint& endpoint, bool tls, std::function<void(const std::string&)> done) {
  State& state = *state_;
  state.resolve_and_connect(endpoint,
                            [&state, tls, host = endpoint.host, done = std::move(done)](const std::string& error) {
                              if (!tls || !error.empty()) return done(error);
                              state.shake_hands(host, done);
                            });
}

bool Socket::lacked_resources() const { return state_->lacked_resources; }

bool Socket::accept_tls(TlsServer& server) {
  try {
    state_->tls = server.accept(state_->non_blocking_descriptor());
    return true;
  } catch (const Error&) {
    return false;
  }
}

void Socket::read(std::function<void(std::string_view)> done) {
  if (State& state = *state_; state.tls) {
    return state.run_tls(
        [&state] { return state.tls->read(state.input); },
        [&state, done = std::move(done)](TlsSession::Step step) { done({state.input.data(), step.bytes}); });
  }
  state_->socket.async_read_some(asio::buffer(state_->input),
                                 [data = state_->input.data(), done = std::move(done)](
                                     const ErrorCode& /*error*/, size_t size) { done({data, size}); });
}

void Socket::write_some(std::string_view bytes, std::function<void(size_t)> done) {
  if (State& state = *state_; state.tls) {
    return state.run_tls([&state, bytes] { return state.tls->write(bytes); },
                         [done = std::move(done)](TlsSession::Step step) { done(step.bytes); });
  }
  state_->socket.async_write_some(asio::buffer(bytes),
                                  [done = std::move(done)](const ErrorCode& /*error*/, size_t size) { done(size); });
}

void Socket::end_output() {
  if (state_->tls && !state_->closed) state_->tls->end_output();
  ErrorCode ignored;
  state_->socket.shutdown(Stream::socket::shutdown_send, ignored);
}

void Socket::close() {
  if (state_->tls && !state_->closed) state_->tls->end_output();
  state_->closed = true;
  if (state_->resolver) state_->resolver->cancel();
  ErrorCode ignored;
  state_->socket.close(ignored);
}

std::string Socket::peer_address() const { return state_->peer_user ? "unix" : state_->peer().to_string(); }

bool Socket::peer_is_loopback() const { return state_->peer_user || state_->peer().is_loopback(); }

int Socket::peer_port() const {
  ErrorCode ignored;
  return as_tcp(state_->socket.remote_endpoint(ignored)).port();
}

int Socket::own_port() const {
  ErrorCode ignored;
  return as_tcp(state_->socket.local_endpoint(ignored)).port();
}

std::optional<uint32_t> Socket::peer_user() const { return state_->peer_user; }

}  // namespace estafet::http
