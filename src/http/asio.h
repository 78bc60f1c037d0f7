#pragma once

#include <algorithm>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/thread_pool.hpp>
#include <cstring>
#include <list>
#include <optional>
#include <vector>

#include "http/event_loop.h"

// Slow to compile: only the sources of the loop, the socket and the acceptor include this.
namespace estafet::http {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;
using Tcp = asio::ip::tcp;
using Stream = asio::generic::stream_protocol;  // TCP, or a Unix socket
using Addresses = std::vector<Tcp::endpoint>;

struct EventLoop::Context {
  struct BackgroundJob {
    Task work;
    Task done;
  };

  asio::io_context io{1};
  asio::executor_work_guard<asio::io_context::executor_type> keep_running = asio::make_work_guard(io);
  std::list<asio::signal_set> signal_sets;
  std::list<BackgroundJob> jobs;
  int background_threads = 0;
  std::optional<asio::thread_pool> pool;  // started by the first job
};

struct AcceptedSocket {
  Stream::socket socket;
};

// Unspecified for a Unix socket.
inline Tcp::endpoint as_tcp(const Stream::endpoint& address) {
  Tcp::endpoint tcp;
  const int family = address.protocol().family();
  if (family == AF_INET || family == AF_INET6) std::memcpy(tcp.data(), address.data(), address.size());
  return tcp;
}

inline Addresses distinct_addresses(const Tcp::resolver::results_type& results) {
  Addresses addresses;
  for (const auto& result : results) {
    if (std::ranges::find(addresses, result.endpoint()) == addresses.end()) addresses.push_back(result.endpoint());
  }
  return addresses;
}

}  // namespace estafet::http
