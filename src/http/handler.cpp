#include "http/handler.h"

#include <exception>
#include <memory>
#include <utility>

#include "http/message.h"
#include "http/request_record.h"
#include "http/sse.h"

namespace estafet::http {
namespace {

class CollectedReply final : public Reply {
 public:
  explicit CollectedReply(std::function<void(Response)> done) : done_(std::move(done)) {}
  ~CollectedReply() override { abort(); }

  void send(Response response) override {
    if (done_) std::exchange(done_, nullptr)(std::move(response));
  }

  void begin_stream(int status, std::string_view content_type, const Headers& headers) override {
    stream_ = {.status = status, .content_type = std::string(content_type), .headers = headers};
  }

  void write(std::string_view bytes) override { stream_.body += bytes; }
  void end() override { send(std::move(stream_)); }

  void abort() override {
    if (done_) send(error_response(500, "the request was dropped without a whole answer"));
  }

  void on_client_gone(Task /*callback*/) override {}
  bool is_open() const override { return done_ != nullptr; }
  bool is_streaming() const override { return stream_.status != 0; }

 private:
  std::function<void(Response)> done_;
  Response stream_{.status = 0};
};

}  // namespace

RecordPtr Reply::record() const { return std::make_shared<RequestRecord>(); }

void Reply::begin_events(const Headers& headers) {
  Headers all = headers;
  all.emplace_back("Cache-Control", "no-cache");
  begin_stream(200, "text/event-stream; charset=utf-8", all);
}

void Reply::write_event(std::string_view data) { write(format_event(data)); }

void call_handler(const Handler& handler, Request request, std::function<void(Response)> done) {
  const auto reply = std::make_shared<CollectedReply>(std::move(done));
  try {
    handler(std::move(request), reply);
  } catch (const std::exception& error) {
    reply->send(error_response(error));
  }
}

Response ask_handler(const Handler& handler, Request request) {
  const auto answer = std::make_shared<Response>(error_response(500, "the route does not answer at once"));
  call_handler(handler, std::move(request), [answer](Response response) { *answer = std::move(response); });
  return std::move(*answer);
}

}  // namespace estafet::http
