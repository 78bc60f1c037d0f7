#include "http/connection_reply.h"

#include <utility>

#include "base/error.h"
#include "http/error_response.h"
#include "http/server_connection.h"
#include "http/sse.h"

namespace estafet::http {

void Reply::begin_events(const Headers& headers) {
  Headers all = headers;
  all.emplace_back("Cache-Control", "no-cache");
  begin_stream(200, "text/event-stream; charset=utf-8", all);
}

void Reply::write_event(std::string_view data) { write(format_event(data)); }

ConnectionReply::ConnectionReply(EventLoop& loop, std::weak_ptr<ServerConnection> connection)
    : loop_(loop), connection_(std::move(connection)) {}

ConnectionReply::~ConnectionReply() {
  if (is_open()) fail_with(error_response(500, "the request was dropped without an answer"));
}

std::shared_ptr<ServerConnection> ConnectionReply::open_connection() const {
  auto connection = ended_ ? nullptr : connection_.lock();
  return connection && connection->is_replying() ? connection : nullptr;
}

std::shared_ptr<ServerConnection> ConnectionReply::finish() {
  auto connection = open_connection();
  ended_ = true;
  // The callback may own the caller, so it is released later.
  if (on_client_gone_) loop_.post([released = take_callback()] {});
  return connection;
}

void ConnectionReply::send(Response response) {
  ESTAFET_CHECK(!streaming_ || !is_open());
  if (const auto connection = finish()) connection->send(response);
}

void ConnectionReply::begin_stream(int status, std::string_view content_type, const Headers& headers) {
  ESTAFET_CHECK(!streaming_ || !is_open());
  streaming_ = true;
  if (const auto connection = open_connection()) connection->begin_stream(status, content_type, headers);
}

void ConnectionReply::write(std::string_view bytes) {
  ESTAFET_CHECK(streaming_ || !is_open());
  if (const auto connection = open_connection()) connection->write(bytes);
}

void ConnectionReply::end() {
  ESTAFET_CHECK(streaming_ || !is_open());
  if (const auto connection = finish()) connection->end_stream();
}

void ConnectionReply::abort() {
  if (const auto connection = finish()) connection->cut_stream();
}

void ConnectionReply::fail_with(Response response) {
  if (streaming_) return abort();
  send(std::move(response));
}

void ConnectionReply::on_client_gone(Task callback) {
  if (is_open()) {
    on_client_gone_ = std::move(callback);
    return;
  }
  loop_.post([weak = weak_from_this(), callback = std::move(callback)] {
    const auto reply = weak.lock();
    if (reply && !reply->ended_) callback();
  });
}

Task ConnectionReply::take_callback() { return std::exchange(on_client_gone_, nullptr); }

}  // namespace estafet::http
