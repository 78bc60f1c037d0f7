#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "http/server.h"
#include "http/socket.h"
#include "http/wire.h"

namespace estafet::http {

class ServerConnection;
class ConnectionReply;

// What a server's connections share.
struct ServerContext {
  EventLoop& loop;
  ServerLimits limits;
  Handler handler;
  std::function<void(const Request&, const Response&)> on_refusal;
  std::function<void(ServerConnection&)> on_closed;
  size_t buffered_body_bytes = 0;
  bool shutting_down = false;
};

// One client's requests, answered in turn. A read is always pending, which is how a client's leaving is noticed.
class ServerConnection : public std::enable_shared_from_this<ServerConnection> {
 public:
  ServerConnection(std::shared_ptr<ServerContext> context, Socket socket);

  void start();
  // Answers with an error and closes, without reading the rest of the request.
  void refuse(int status, std::string_view message);
  // Tells an open reply that its client has gone, and then the server.
  void close();
  // Closes without telling anyone.
  void discard();

  // True when it has no current request, and so can be closed with no loss.
  bool is_idle() const { return state_ == State::kIdle || state_ == State::kLingering; }
  // Since when it has been waiting for the client, whether idle or in the middle of a request.
  std::optional<Time> waiting_since() const;

  // For the ConnectionReply of the current request.
  bool is_replying() const { return state_ == State::kReplying; }
  void send(const Response& response);
  void begin_stream(int status, std::string_view content_type, const Headers& headers);
  void write(std::string_view bytes);
  void end_stream();
  void cut_stream();

 private:
  enum class State : uint8_t {
    kIdle,
    kReadingHead,
    kReadingBody,
    kReplying,
    kFlushing,
    kLingering,  // closing with unread input would reset the connection, and could destroy the reply
    kClosed,
  };

  bool is_reading() const { return state_ <= State::kReadingBody; }
  void await_request();
  void read();
  void on_input(std::string_view bytes);
  void read_request();
  void begin_body();
  bool admit_body();
  void count_body(size_t bytes);
  void dispatch();

  void queue_head(std::string head);
  void queue(std::string_view bytes);
  void flush_soon();
  void flush();
  void on_written(size_t size);
  void on_flushed();

  void set_deadline(Duration delay);
  void check_deadline();

  std::shared_ptr<ServerContext> context_;
  Socket socket_;
  MessageParser parser_;
  State state_ = State::kIdle;
  Time request_awaited_;
  std::weak_ptr<ConnectionReply> reply_;

  bool keep_alive_ = false;
  bool head_only_ = false;
  bool chunked_ = true;
  bool input_skipped_ = false;
  bool input_ended_ = false;
  size_t counted_body_bytes_ = 0;

  std::string queued_;
  std::string sending_;
  size_t sent_ = 0;
  bool flushing_ = false;

  // The deadline moves with every write, so the timer is only moved when it would be late.
  Timer timer_;
  std::optional<Time> deadline_;
  std::optional<Time> timer_due_;
};

}  // namespace estafet::http
