#include "http/socket.h"

#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/post.hpp>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <list>
#include <optional>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "http/asio.h"
#include "http/tls.h"

namespace estafet::http {
namespace {

using Tcp = asio::ip::tcp;
using Stream = asio::generic::stream_protocol;  // TCP, or a Unix socket
using Addresses = std::vector<Tcp::endpoint>;
using StreamAcceptor = asio::basic_socket_acceptor<Stream>;

// Unspecified for a Unix socket.
Tcp::endpoint as_tcp(const Stream::endpoint& address) {
  Tcp::endpoint tcp;
  const int family = address.protocol().family();
  if (family == AF_INET || family == AF_INET6) std::memcpy(tcp.data(), address.data(), address.size());
  return tcp;
}

Addresses distinct_addresses(const Tcp::resolver::results_type& results) {
  Addresses addresses;
  for (const auto& result : results) {
    if (std::ranges::find(addresses, result.endpoint()) == addresses.end()) addresses.push_back(result.endpoint());
  }
  return addresses;
}

bool is_lack_of_resources(int error) {
  return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM;
}

ErrorCode listen_on(StreamAcceptor& acceptor, const Stream::endpoint& address) {
  ErrorCode error;
  acceptor.open(address.protocol(), error);
  if (!error) acceptor.set_option(StreamAcceptor::reuse_address(true), error);
  if (!error && address.protocol().family() == AF_INET6) acceptor.set_option(asio::ip::v6_only(false), error);
  if (!error) acceptor.bind(address, error);
  if (!error) acceptor.listen(StreamAcceptor::max_listen_connections, error);
  return error;
}

// A server that was killed leaves its socket behind.
bool is_abandoned_socket(EventLoop& loop, const std::string& path) {
  std::error_code unknown;
  if (!std::filesystem::is_socket(std::filesystem::symlink_status(path, unknown))) return false;
  asio::local::stream_protocol::socket probe(loop.context().io, asio::local::stream_protocol());
  // Asio's own connect() would wait for a server whose backlog is full.
  probe.native_non_blocking(true);
  const asio::local::stream_protocol::endpoint address(path);
  return connect(probe.native_handle(), address.data(), address.size()) != 0 && errno == ECONNREFUSED;
}

}  // namespace

struct AcceptedSocket {
  Stream::socket socket;
};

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

struct Acceptor::State : std::enable_shared_from_this<State> {
  struct Port {
    explicit Port(EventLoop& event_loop) : acceptor(event_loop.context().io), pause(event_loop) {}
    StreamAcceptor acceptor;
    Timer pause;
  };

  void accept(Port& listening) {
    listening.acceptor.async_accept([self = shared_from_this(), &listening](const ErrorCode& error,
                                                                            Stream::socket peer) {
      if (!listening.acceptor.is_open()) return;
      if (error) {
        self->on_exhausted();
        listening.pause.start(std::chrono::milliseconds(20), [&state = *self, &listening] { state.accept(listening); });
        return;
      }
      self->accept(listening);
      self->on_connection(Socket(AcceptedSocket{std::move(peer)}));
    });
  }

  std::list<Port> ports;
  int port = 0;
  std::string socket_path;
  std::function<void(Socket)> on_connection;
  Task on_exhausted;
};

Acceptor::Acceptor(EventLoop& loop, const Endpoint& endpoint) : state_(std::make_shared<State>()) {
  if (endpoint.port < 0 || endpoint.port > kHighestPort) {
    fail(ErrorKind::kInvalid, "port {} is not between 0 and {}", endpoint.port, kHighestPort);
  }
  ErrorCode error;
  const auto results =
      Tcp::resolver(loop.context().io).resolve(endpoint.host, "0", Tcp::resolver::numeric_service, error);
  state_->port = endpoint.port;
  for (Tcp::endpoint address : distinct_addresses(results)) {
    address.port(state_->port);
    StreamAcceptor& acceptor = state_->ports.emplace_back(loop).acceptor;
    error = listen_on(acceptor, address);
    if (error == asio::error::address_in_use) {
      fail(ErrorKind::kUnavailable, "cannot listen on {}: the port is already in use. Choose another with --port",
           endpoint.to_string());
    }
    // A name may have addresses that this machine lacks, such as ::1 without IPv6.
    if (error) {
      state_->ports.pop_back();
    } else {
      state_->port = as_tcp(acceptor.local_endpoint()).port();
    }
  }
  if (state_->ports.empty()) {
    fail(ErrorKind::kUnavailable, "cannot listen on {}: {}. Check --host and --port", endpoint.to_string(),
         error.message());
  }
}

Acceptor::Acceptor(EventLoop& loop, const std::string& socket_path) : state_(std::make_shared<State>()) {
  constexpr size_t kLongestPath = sizeof(sockaddr_un::sun_path) - 1;
  if (socket_path.size() > kLongestPath) {
    fail(ErrorKind::kInvalid, "cannot listen on {}: a socket's path has at most {} bytes. Shorten --uds", socket_path,
         kLongestPath);
  }
  if (is_abandoned_socket(loop, socket_path)) unlink(socket_path.c_str());
  const ErrorCode error =
      listen_on(state_->ports.emplace_back(loop).acceptor, asio::local::stream_protocol::endpoint(socket_path));
  if (error) {
    fail(ErrorKind::kUnavailable, "cannot listen on {}: {}. Check --uds", socket_path,
         error == asio::error::address_in_use ? "another server or a file is there" : error.message());
  }
  state_->socket_path = socket_path;
}

Acceptor::~Acceptor() { close(); }

int Acceptor::port() const { return state_->port; }

void Acceptor::start(std::function<void(Socket)> on_connection, Task on_exhausted) {
  state_->on_connection = std::move(on_connection);
  state_->on_exhausted = std::move(on_exhausted);
  for (State::Port& listening : state_->ports) state_->accept(listening);
}

void Acceptor::close() {
  // While it still listens, no other server can have taken the path.
  if (!state_->socket_path.empty()) unlink(std::exchange(state_->socket_path, {}).c_str());
  for (State::Port& listening : state_->ports) {
    ErrorCode ignored;
    listening.acceptor.close(ignored);
    listening.pause.cancel();
  }
}

}  // namespace estafet::http
