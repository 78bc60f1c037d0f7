#pragma once

#include <memory>
#include <string_view>

#include "http/server.h"

namespace estafet::http {

class ServerConnection;

// A handler's hold on one request of a connection. It may outlive the connection and the server.
class ConnectionReply final : public Reply, public std::enable_shared_from_this<ConnectionReply> {
 public:
  ConnectionReply(EventLoop& loop, std::weak_ptr<ServerConnection> connection);
  ~ConnectionReply() override;

  void send(Response response) override;
  void begin_stream(int status, std::string_view content_type, const Headers& headers) override;
  void write(std::string_view bytes) override;
  void end() override;
  void abort() override;
  void on_client_gone(Task callback) override;
  bool is_open() const override { return open_connection() != nullptr; }
  bool is_streaming() const override { return streaming_; }

  // Sends `response`, or cuts the stream if one has begun.
  void fail_with(Response response);
  Task take_callback();

 private:
  std::shared_ptr<ServerConnection> open_connection() const;
  // Ends the reply, and returns its connection if it was open.
  std::shared_ptr<ServerConnection> finish();

  EventLoop& loop_;
  std::weak_ptr<ServerConnection> connection_;
  Task on_client_gone_;
  bool streaming_ = false;
  bool ended_ = false;
};

}  // namespace estafet::http
