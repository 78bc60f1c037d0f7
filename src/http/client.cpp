#include "http/client.h"

#include <chrono>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "http/socket.h"
#include "http/wire.h"

namespace estafet::http {
namespace {

constexpr Duration kConnectTimeout = std::chrono::seconds(10);
constexpr size_t kMaxResponseHeaderBytes = size_t{256} << 10U;

std::string serialise_request(const Url& url, const Request& request) {
  std::string output =
      request_line(request.method, url.path + request.path + (request.query.empty() ? "" : "?" + request.query));
  if (!request.header("Host")) append_header(output, "Host", url.endpoint.to_string());
  if (!request.body.empty() && !request.header("Content-Type")) output += "Content-Type: application/json\r\n";
  append_headers(output, request.headers);
  if (!request.body.empty() || request.method != "GET") {
    append_header(output, "Content-Length", std::to_string(request.body.size()));
  }
  output += "Connection: close\r\n\r\n";
  output += request.body;
  return output;
}

}  // namespace

class Call::Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(EventLoop& loop, const Url& url, const Request& request, CallHandlers handlers, const CallOptions& options)
      : socket_(loop),
        connect_timer_(loop),
        call_timer_(loop),
        server_(url.endpoint),
        tls_(url.tls),
        options_(options),
        handlers_(std::make_shared<CallHandlers>(std::move(handlers))),
        output_(serialise_request(url, request)) {}

  void start() {
    connect_timer_.start(kConnectTimeout, [this] { finish(CallFailure::kUnreachable, "connecting timed out"); });
    if (options_.timeout) {
      call_timer_.start(*options_.timeout, [this] { finish(CallFailure::kTimeout, "no answer in time"); });
    }
    socket_.connect(server_, tls_, [this, self = shared_from_this()](const std::string& error) {
      if (!is_running()) return;
      if (!error.empty()) {
        return finish(socket_.lacked_resources() ? CallFailure::kExhausted : CallFailure::kUnreachable, error);
      }
      if (hung_up_) return;
      connect_timer_.cancel();
      connected_ = true;
      write();
      read();
    });
  }

  bool is_running() const { return handlers_ != nullptr; }

  void hang_up() {
    hung_up_ = true;
    if (connected_) return socket_.end_output();
    connect_timer_.start({}, [this] { finish(CallFailure::kHungUp, "hung up"); });
  }

  void close() {
    socket_.close();
    connect_timer_.cancel();
    call_timer_.cancel();
    handlers_.reset();
  }

 private:
  // A failed write is left to the reader: a server may answer, with 413 say, before it has read everything.
  void write() {
    socket_.write_some(std::string_view(output_).substr(written_), [this, self = shared_from_this()](size_t size) {
      written_ += size;
      if (is_running() && size > 0 && written_ < output_.size()) return write();
      std::string().swap(output_);
    });
  }

  void read() {
    socket_.read([this, self = shared_from_this()](std::string_view bytes) {
      if (!is_running()) return;
      try {
        parse(bytes);
      } catch (const Error& error) {
        return finish(CallFailure::kBroken, error.what());
      }
      deliver();
      if (!is_running()) return;
      if (parser_.message().complete) return finish(CallFailure::kNone, {});
      if (bytes.empty()) return finish(CallFailure::kBroken, "the connection closed before the reply was complete");
      read();
    });
  }

  void parse(std::string_view bytes) {
    if (bytes.empty()) return parser_.end_input();
    parser_.append(bytes);
    parser_.parse();
    while (parser_.message().complete && parser_.message().status < 200) {
      parser_.start_next_message();
      parser_.parse();
    }
  }

  void deliver() {
    const auto handlers = handlers_;  // a handler may cancel the call
    ParsedMessage& message = parser_.message();
    if (message.has_head && response_.status == 0) {
      response_.status = message.status;
      response_.headers = std::move(message.headers);
      response_.content_type = find_header(response_.headers, "Content-Type").value_or("");
      streamed_ = handlers->on_head && handlers->on_head(response_);
    }
    if (!is_running() || message.body.empty()) return;
    if (streamed_) {
      handlers->on_data(std::exchange(message.body, {}));
    } else if (message.body.size() > options_.max_body_bytes) {
      finish(CallFailure::kBroken, fmt::format("the reply is larger than {} bytes", options_.max_body_bytes));
    }
  }

  void finish(CallFailure failure, std::string_view cause) {
    if (hung_up_ && failure == CallFailure::kBroken) failure = CallFailure::kHungUp;
    const auto handlers = handlers_;
    close();
    response_.body = std::move(parser_.message().body);
    CallResult result{.failure = failure, .response = std::move(response_)};
    if (result.failed()) result.error = fmt::format("{}: {}", server_.to_string(), cause);
    if (handlers->on_done) handlers->on_done(std::move(result));
  }

  Socket socket_;
  Timer connect_timer_;
  Timer call_timer_;
  Endpoint server_;
  bool tls_;
  CallOptions options_;
  std::shared_ptr<CallHandlers> handlers_;  // null once the call is over
  std::string output_;
  size_t written_ = 0;
  MessageParser parser_{MessageParser::Kind::kResponse, kMaxResponseHeaderBytes};
  Response response_{.status = 0};
  bool connected_ = false;
  bool streamed_ = false;
  bool hung_up_ = false;
};

Call::Call(EventLoop& loop, const Url& url, const Request& request, CallHandlers handlers, const CallOptions& options)
    : connection_(std::make_shared<Connection>(loop, url, request, std::move(handlers), options)) {
  connection_->start();
}

Call& Call::operator=(Call&& other) noexcept {
  const Call previous(std::move(*this));
  connection_ = std::move(other.connection_);
  return *this;
}

Call::~Call() { cancel(); }

void Call::cancel() {
  if (const auto connection = std::exchange(connection_, nullptr)) connection->close();
}

void Call::hang_up() {
  if (is_running()) connection_->hang_up();
}

bool Call::is_running() const { return connection_ && connection_->is_running(); }

CallResult fetch(const Url& url, const Request& request, const CallOptions& options) {
  EventLoop loop;
  CallResult result;
  const auto keep_result = [&](CallResult done) {
    result = std::move(done);
    loop.stop();
  };
  const Call call(loop, url, request, {.on_done = keep_result}, options);
  loop.run();
  return result;
}

Json parse_reply(std::string_view text) {
  constexpr JsonLimits kLimits{.max_object_members = std::numeric_limits<int>::max(),
                               .max_values = std::numeric_limits<size_t>::max()};
  try {
    Json reply = parse_json(text, "the reply", kLimits);
    return reply.is_object() ? std::move(reply) : Json();
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace estafet::http
