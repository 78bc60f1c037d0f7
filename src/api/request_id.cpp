#include "api/request_id.h"

#include <memory>
#include <string_view>
#include <utility>

#include "api/request_limits.h"
#include "base/hash.h"
#include "base/utf8.h"

namespace estafet::api {
namespace {

constexpr std::string_view kRequestIdHeader = "X-Request-Id";

class ReplyWithId final : public http::Reply {
 public:
  ReplyWithId(http::ReplyPtr reply, std::string id) : reply_(std::move(reply)), id_(std::move(id)) {}

  void send(http::Response response) override {
    response.headers.emplace_back(kRequestIdHeader, id_);
    reply_->send(std::move(response));
  }

  void begin_stream(int status, std::string_view content_type, const http::Headers& headers) override {
    http::Headers all = headers;
    all.emplace_back(kRequestIdHeader, id_);
    reply_->begin_stream(status, content_type, all);
  }

  void write(std::string_view bytes) override { reply_->write(bytes); }
  void end() override { reply_->end(); }
  void abort() override { reply_->abort(); }
  void on_client_gone(http::Task callback) override { reply_->on_client_gone(std::move(callback)); }
  bool is_open() const override { return reply_->is_open(); }
  bool is_streaming() const override { return reply_->is_streaming(); }

 private:
  http::ReplyPtr reply_;
  std::string id_;
};

}  // namespace

std::optional<std::string> find_request_id(const http::Request& request) {
  const std::optional<std::string_view> id = request.header(kRequestIdHeader);
  if (!id || id->empty()) return std::nullopt;
  return to_valid_utf8(*id);
}

http::ReplyPtr with_request_id_header(const http::Request& request, http::ReplyPtr reply) {
  const std::optional<std::string> id = find_request_id(request);
  return std::make_shared<ReplyWithId>(std::move(reply), id && id->size() <= kMaxNameBytes ? *id : random_hex(32));
}

}  // namespace estafet::api
