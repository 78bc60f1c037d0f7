#include "http/acceptor.h"

#include <sys/un.h>
#include <unistd.h>

#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <list>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "http/asio.h"

namespace estafet::http {
namespace {

using StreamAcceptor = asio::basic_socket_acceptor<Stream>;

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
  if (endpoint.port < 0 || endpoint.port > 65535) {
    fail(ErrorKind::kInvalid, "port {} is not between 0 and 65535", endpoint.port);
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
