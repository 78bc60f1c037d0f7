#include "http/server_connection.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "http/message.h"
#include "http/wire.h"

namespace estafet::http {
namespace {

// A body must grow by this much within each read timeout.
constexpr size_t kBodyProgressBytes = size_t{64} << 10U;

}  // namespace

// The Reply to one request of a connection. It may outlive the connection and the server.
class ConnectionReply final : public Reply, public std::enable_shared_from_this<ConnectionReply> {
 public:
  ConnectionReply(EventLoop& loop, std::weak_ptr<ServerConnection> connection)
      : loop_(loop), connection_(std::move(connection)) {}

  ~ConnectionReply() override {
    if (is_open()) fail_with(error_response(500, "the request was dropped without an answer"));
  }

  void send(Response response) override {
    ESTAFET_CHECK(!streaming_ || !is_open());
    if (const auto connection = finish()) connection->send(response);
  }

  void begin_stream(int status, std::string_view content_type, const Headers& headers) override {
    ESTAFET_CHECK(!streaming_ || !is_open());
    streaming_ = true;
    if (const auto connection = open_connection()) connection->begin_stream(status, content_type, headers);
  }

  void write(std::string_view bytes) override {
    ESTAFET_CHECK(streaming_ || !is_open());
    if (const auto connection = open_connection()) connection->write(bytes);
  }

  void end() override {
    ESTAFET_CHECK(streaming_ || !is_open());
    if (const auto connection = finish()) connection->end_stream();
  }

  void abort() override {
    if (const auto connection = finish()) connection->cut_stream();
  }

  void on_client_gone(Task callback) override {
    if (is_open()) {
      on_client_gone_ = std::move(callback);
      return;
    }
    loop_.post([weak = weak_from_this(), callback = std::move(callback)] {
      const auto reply = weak.lock();
      if (reply && !reply->ended_) callback();
    });
  }

  bool is_open() const override { return open_connection() != nullptr; }
  bool is_streaming() const override { return streaming_; }

  // Sends `response`, or cuts the stream if one has begun.
  void fail_with(Response response) {
    if (streaming_) return abort();
    send(std::move(response));
  }

  Task take_callback() { return std::exchange(on_client_gone_, nullptr); }

 private:
  std::shared_ptr<ServerConnection> open_connection() const {
    auto connection = ended_ ? nullptr : connection_.lock();
    return connection && connection->is_replying() ? connection : nullptr;
  }

  // Ends the reply, and returns its connection if it was open.
  std::shared_ptr<ServerConnection> finish() {
    auto connection = open_connection();
    ended_ = true;
    // The callback may own the caller, so it is released later.
    if (on_client_gone_) loop_.post([released = take_callback()] {});
    return connection;
  }

  EventLoop& loop_;
  std::weak_ptr<ServerConnection> connection_;
  Task on_client_gone_;
  bool streaming_ = false;
  bool ended_ = false;
};

ServerConnection::ServerConnection(std::shared_ptr<ServerContext> context, Socket socket)
    : context_(std::move(context)),
      socket_(std::move(socket)),
      parser_(MessageParser::Kind::kRequest, context_->limits.max_header_bytes),
      timer_(context_->loop) {}

void ServerConnection::start() {
  await_request();
  read();
}

std::optional<Time> ServerConnection::waiting_since() const {
  return is_reading() || is_idle() ? std::optional(request_awaited_) : std::nullopt;
}

void ServerConnection::await_request() {
  state_ = State::kIdle;
  head_only_ = false;
  request_awaited_ = Clock::now();
  set_deadline(context_->limits.idle_timeout);
  if (parser_.unparsed_bytes() > 0) read_request();
}

void ServerConnection::read() {
  socket_.read([this, self = shared_from_this()](std::string_view bytes) {
    if (state_ == State::kClosed) return;
    if (bytes.empty()) {
      input_ended_ = true;
      if (state_ != State::kFlushing) close();
      return;
    }
    on_input(bytes);
    if (state_ != State::kClosed) read();
  });
}

void ServerConnection::on_input(std::string_view bytes) {
  // A client that sends too far ahead loses its later requests.
  if (!is_reading() && parser_.unparsed_bytes() > context_->limits.max_header_bytes) input_skipped_ = true;
  if (input_skipped_) return;
  parser_.append(bytes);
  if (is_reading()) read_request();
}

void ServerConnection::read_request() {
  try {
    parser_.parse();
  } catch (const Error& error) {
    return refuse(error.kind() == ErrorKind::kTooLarge ? 431 : 400, error.what());
  }
  if (state_ == State::kIdle && parser_.has_begun()) {
    state_ = State::kReadingHead;
    set_deadline(context_->limits.read_timeout);
  }
  if (!parser_.message().has_head) return;
  head_only_ = parser_.message().method == "HEAD";
  if (!admit_body()) return;
  if (parser_.message().complete) return dispatch();
  if (state_ == State::kReadingHead) begin_body();
}

void ServerConnection::begin_body() {
  state_ = State::kReadingBody;
  set_deadline(context_->limits.read_timeout);
  const ParsedMessage& message = parser_.message();
  if (!message.is_http_1_0 &&
      equal_ignoring_case(find_header(message.headers, "Expect").value_or(""), "100-continue")) {
    queue("HTTP/1.1 100 Continue\r\n\r\n");
  }
}

bool ServerConnection::admit_body() {
  const ServerLimits& limits = context_->limits;
  const ParsedMessage& message = parser_.message();
  const size_t size = message.body.size();
  if (message.content_length.value_or(size) > limits.max_body_bytes) {
    refuse(413, fmt::format("the request body is larger than the limit of {} bytes", limits.max_body_bytes));
    return false;
  }
  if (size / kBodyProgressBytes > counted_body_bytes_ / kBodyProgressBytes) set_deadline(limits.read_timeout);
  count_body(size);
  // Small requests go on being served while large ones fill the buffers.
  if (size > kBodyProgressBytes && context_->buffered_body_bytes > limits.max_buffered_body_bytes) {
    refuse(503, "too many large request bodies are arriving at once; try again");
    return false;
  }
  return true;
}

void ServerConnection::count_body(size_t bytes) {
  context_->buffered_body_bytes -= std::exchange(counted_body_bytes_, bytes);
  context_->buffered_body_bytes += bytes;
}

void ServerConnection::dispatch() {
  ParsedMessage message = std::move(parser_.message());
  parser_.start_next_message();
  count_body(0);
  state_ = State::kReplying;
  deadline_.reset();
  chunked_ = !message.is_http_1_0;
  keep_alive_ = message.keep_alive && !message.is_http_1_0;

  const size_t mark = message.target.find('?');
  Request request{.method = head_only_ ? "GET" : message.method,
                  .path = message.target.substr(0, mark),
                  .query = mark == std::string::npos ? "" : message.target.substr(mark + 1),
                  .headers = std::move(message.headers),
                  .body = std::move(message.body),
                  .peer_address = socket_.peer_address(),
                  .peer_is_loopback = socket_.peer_is_loopback(),
                  .peer_port = socket_.peer_port(),
                  .own_port = socket_.own_port(),
                  .peer_user = socket_.peer_user()};
  const auto reply = std::make_shared<ConnectionReply>(context_->loop, weak_from_this());
  reply_ = reply;
  try {
    context_->handler(std::move(request), reply);
  } catch (const std::exception& error) {
    Response response = error_response(error);
    if (response.status == 500) log_error("{} {} failed: {}", message.method, message.target, error.what());
    reply->fail_with(std::move(response));
  }
}

void ServerConnection::refuse(int status, std::string_view message) {
  const Response response = error_response(status, message);
  if (const ParsedMessage& head = parser_.message(); context_->on_refusal) {
    context_->on_refusal({.method = head.method,
                          .path = head.target.substr(0, head.target.find('?')),
                          .headers = head.headers,
                          .peer_address = socket_.peer_address()},
                         response);
  }
  count_body(0);
  parser_.start_next_message();
  input_skipped_ = true;
  send(response);
}

void ServerConnection::send(const Response& response) {
  std::string head = response_head(response.status, response.content_type, response.headers);
  if (response.status != 204) append_header(head, "Content-Length", std::to_string(response.body.size()));
  queue_head(std::move(head));
  if (!head_only_ && response.status != 204) queue(response.body);
  state_ = State::kFlushing;
}

void ServerConnection::begin_stream(int status, std::string_view content_type, const Headers& headers) {
  std::string head = response_head(status, content_type, headers);
  if (chunked_) append_header(head, "Transfer-Encoding", "chunked");
  queue_head(std::move(head));
}

void ServerConnection::write(std::string_view bytes) {
  if (bytes.empty() || head_only_) return;
  if (queued_.size() > context_->limits.max_queued_bytes) return close();
  queue(chunked_ ? fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes) : bytes);
}

void ServerConnection::end_stream() {
  queue(chunked_ && !head_only_ ? "0\r\n\r\n" : "");
  state_ = State::kFlushing;
}

void ServerConnection::cut_stream() {
  keep_alive_ = false;
  state_ = State::kFlushing;
  flush_soon();
}

void ServerConnection::queue_head(std::string head) {
  keep_alive_ = keep_alive_ && !input_skipped_ && !context_->shutting_down;
  head += keep_alive_ ? "\r\n" : "Connection: close\r\n\r\n";
  queue(head);
}

void ServerConnection::queue(std::string_view bytes) {
  queued_ += bytes;
  flush_soon();
}

void ServerConnection::flush_soon() {
  if (std::exchange(flushing_, true)) return;
  context_->loop.post([self = shared_from_this()] { self->flush(); });
}

void ServerConnection::flush() {
  if (state_ == State::kClosed) return;
  if (sent_ == sending_.size()) {
    std::string().swap(sending_);
    sending_.swap(queued_);
    sent_ = 0;
  }
  if (sending_.empty()) return on_flushed();
  if (!is_reading()) set_deadline(context_->limits.write_timeout);
  socket_.write_some(std::string_view(sending_).substr(sent_),
                     [self = shared_from_this()](size_t size) { self->on_written(size); });
}

void ServerConnection::on_written(size_t size) {
  if (size == 0) return close();
  sent_ += size;
  flush();
}

void ServerConnection::on_flushed() {
  flushing_ = false;
  if (state_ == State::kReplying) deadline_.reset();
  if (state_ != State::kFlushing) return;
  if (input_ended_ || context_->shutting_down) return close();
  if (input_skipped_) {
    state_ = State::kLingering;
    socket_.end_output();
    return set_deadline(context_->limits.read_timeout);
  }
  if (!keep_alive_) return close();
  await_request();
}

void ServerConnection::set_deadline(Duration delay) {
  deadline_ = Clock::now() + delay;
  if (timer_due_ && *timer_due_ <= *deadline_) return;
  timer_due_ = deadline_;
  timer_.start(delay, [this] { check_deadline(); });
}

void ServerConnection::check_deadline() {
  timer_due_.reset();
  if (!deadline_) return;
  if (const Duration left = *deadline_ - Clock::now(); left > Duration::zero()) return set_deadline(left);
  if (state_ == State::kIdle || !is_reading()) return close();
  refuse(408, "the request arrived too slowly");
}

void ServerConnection::close() {
  if (std::exchange(state_, State::kClosed) == State::kClosed) return;
  count_body(0);
  socket_.close();
  timer_.cancel();
  context_->loop.post([self = shared_from_this()] {
    const auto reply = self->reply_.lock();
    const Task on_client_gone = reply ? reply->take_callback() : nullptr;
    if (on_client_gone) on_client_gone();
    if (self->context_->on_closed) self->context_->on_closed(*self);
  });
}

void ServerConnection::discard() {
  state_ = State::kClosed;
  socket_.close();
  timer_.cancel();
  if (const auto reply = reply_.lock()) reply->take_callback();
}

}  // namespace estafet::http
