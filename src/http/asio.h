#pragma once

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/thread_pool.hpp>
#include <list>
#include <optional>

#include "http/event_loop.h"

// Slow to compile, so only event_loop.cpp and socket.cpp include this.
namespace estafet::http {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;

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

}  // namespace estafet::http
