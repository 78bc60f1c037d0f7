#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <future>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "http/server.h"
#include "http/url.h"

namespace estafet::http {

// A server on a thread of its own, so that a test can block.
class RunningServer {
 public:
  explicit RunningServer(Handler handler, const ServerLimits& limits = {}, const std::string& host = "127.0.0.1")
      : server_(loop_, {.host = host, .port = 0, .limits = limits}) {
    server_.start(std::move(handler));
    thread_ = std::thread([this] { loop_.run(); });
  }

  ~RunningServer() {
    loop_.stop();
    thread_.join();
  }

  Url url() const { return {server_.endpoint()}; }
  Server& server() { return server_; }

  void on_loop(const Task& task) {
    std::promise<void> done;
    std::future<void> finished = done.get_future();
    loop_.post([&task, promise = std::make_shared<std::promise<void>>(std::move(done))] {
      task();
      promise->set_value();
    });
    finished.wait();
  }

 private:
  EventLoop loop_;
  Server server_;
  std::thread thread_;
};

// A blocking client that sends exactly the bytes given.
class RawClient {
 public:
  explicit RawClient(const Url& url) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(url.endpoint.port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const timeval patience{.tv_sec = 30};
    setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    ESTAFET_CHECK(connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  }

  bool send(std::string_view bytes) {
    return ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
  }

  // Up to the end of `marker`, or with none, until the server closes. Silence is reported in the text.
  std::string read(std::string_view marker = {}) {
    std::string text;
    char byte = 0;
    while (marker.empty() || !text.ends_with(marker)) {
      const ssize_t size = recv(socket_.get(), &byte, 1, 0);
      if (size < 0 && errno == EAGAIN) return "no answer";
      if (size <= 0) break;
      text += byte;
    }
    return text;
  }

  void close() { socket_ = {}; }

 private:
  FileDescriptor socket_;
};

}  // namespace estafet::http
