#include "http/acceptor.h"

#include <boost/asio/ip/v6_only.hpp>
#include <chrono>
#include <list>
#include <utility>

#include "base/error.h"
#include "http/asio.h"

namespace estafet::http {
namespace {

ErrorCode listen_on(Tcp::acceptor& acceptor, const Tcp::endpoint& address) {
  ErrorCode error;
  acceptor.open(address.protocol(), error);
  if (!error) acceptor.set_option(Tcp::acceptor::reuse_address(true), error);
  if (!error && address.address().is_v6()) acceptor.set_option(asio::ip::v6_only(false), error);
  if (!error) acceptor.bind(address, error);
  if (!error) acceptor.listen(Tcp::acceptor::max_listen_connections, error);
  return error;
}

}  // namespace

struct Acceptor::State : std::enable_shared_from_this<State> {
  struct Port {
    explicit Port(EventLoop& event_loop) : acceptor(event_loop.context().io), pause(event_loop) {}
    Tcp::acceptor acceptor;
    Timer pause;
  };

  void accept(Port& listening) {
    listening.acceptor.async_accept([self = shared_from_this(), &listening](const ErrorCode& error, Tcp::socket peer) {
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
    Tcp::acceptor& acceptor = state_->ports.emplace_back(loop).acceptor;
    error = listen_on(acceptor, address);
    if (error == asio::error::address_in_use) {
      fail(ErrorKind::kUnavailable, "cannot listen on {}: the port is already in use. Choose another with --port",
           endpoint.to_string());
    }
    // A name may have addresses that this machine lacks, such as ::1 without IPv6.
    if (error) {
      state_->ports.pop_back();
    } else {
      state_->port = acceptor.local_endpoint().port();
    }
  }
  if (state_->ports.empty()) {
    fail(ErrorKind::kUnavailable, "cannot listen on {}: {}. Check --host and --port", endpoint.to_string(),
         error.message());
  }
}

Acceptor::~Acceptor() { close(); }

int Acceptor::port() const { return state_->port; }

void Acceptor::start(std::function<void(Socket)> on_connection, Task on_exhausted) {
  state_->on_connection = std::move(on_connection);
  state_->on_exhausted = std::move(on_exhausted);
  for (State::Port& listening : state_->ports) state_->accept(listening);
}

void Acceptor::close() {
  for (State::Port& listening : state_->ports) {
    ErrorCode ignored;
    listening.acceptor.close(ignored);
    listening.pause.cancel();
  }
}

}  // namespace estafet::http
