#include "http/client.h"

#include <gmock/gmock.h>

#include <string>

#include "base/child_process.h"
#include "http/server.h"

namespace estafet::http {
namespace {

using namespace std::chrono_literals;

class ClientTest : public testing::Test {
 protected:
  CallResult run(const Request& request, CallHandlers handlers = {}, const CallOptions& options = {}) {
    CallResult result;
    handlers.on_done = [&](CallResult done) {
      result = std::move(done);
      loop.stop();
    };
    const Call call(loop, url, request, handlers, options);
    loop.run();
    return result;
  }

  static bool stream_it(const Response& /*head*/) { return true; }

  EventLoop loop;
  Server server{loop, {.port = 0}};
  Url url{server.endpoint(), "/base"};
  ReplyPtr held;
};

TEST_F(ClientTest, SendsAndCollectsLargeBodies) {
  server.start([](const Request& request, const ReplyPtr& reply) {
    reply->send({.status = 404, .content_type = "text/plain", .body = request.path + request.body});
  });
  const std::string body(3 << 20, 'x');
  const CallResult result = run({.method = "POST", .path = "/a b\r\n", .body = body});
  EXPECT_FALSE(result.failed());
  EXPECT_EQ(result.response.status, 404);
  EXPECT_EQ(result.response.content_type, "text/plain");
  EXPECT_TRUE(result.response.body == "/base/a%20b%0D%0A" + body);
  EXPECT_EQ(run({.method = "POST", .body = body}, {}, {.max_body_bytes = 100}).failure, CallFailure::kBroken);
}

TEST_F(ClientTest, DeliversAStreamAsItComesAndReportsACut) {
  server.start([&](const Request& /*request*/, const ReplyPtr& reply) {
    held = reply;
    reply->begin_events();
    reply->write("one");
  });
  std::string received;
  const auto cut_after_data = [&](std::string_view bytes) {
    received += bytes;
    held->write("two");
    held->abort();
  };
  EXPECT_EQ(run({}, {.on_head = stream_it, .on_data = cut_after_data}).failure, CallFailure::kBroken);
  EXPECT_EQ(received, "onetwo");
}

TEST_F(ClientTest, CancellingFromAHandlerReachesTheServer) {
  server.start([&](const Request& /*request*/, const ReplyPtr& reply) {
    reply->on_client_gone([this, reply] { loop.stop(); });
    reply->begin_events();
    reply->write("one");
  });
  Call call;
  call = Call(loop, url, {},
              {.on_head = stream_it,
               .on_data = [&](std::string_view /*bytes*/) { call = {}; },
               .on_done = [](const CallResult& /*result*/) { ADD_FAILURE(); }});
  loop.run();
  EXPECT_FALSE(call.is_running());
}

TEST_F(ClientTest, HangingUpKeepsOnlyAReplyThatWasAlreadySent) {
  Call call;
  server.start([&](const Request& request, const ReplyPtr& reply) {
    call.hang_up();
    held = reply;
    if (request.path.ends_with("/answer")) reply->send({});
  });
  const auto failure_of = [&](const char* path, bool hang_up_at_once) {
    CallFailure failure{};
    call = Call(loop, url, {.path = path}, {.on_done = [&](const CallResult& result) {
                  failure = result.failure;
                  loop.stop();
                }});
    if (hang_up_at_once) call.hang_up();
    loop.run();
    return failure;
  };
  EXPECT_EQ(failure_of("/answer", false), CallFailure::kNone);
  EXPECT_EQ(failure_of("/hold", false), CallFailure::kHungUp);
  EXPECT_EQ(failure_of("/answer", true), CallFailure::kHungUp);
}

TEST_F(ClientTest, TellsATimeoutFromAnAbsentServer) {
  server.start([&](const Request& /*request*/, const ReplyPtr& reply) { held = reply; });
  EXPECT_EQ(run({}, {}, {.timeout = 20ms}).failure, CallFailure::kTimeout);
  url.endpoint.port = free_loopback_port();
  const CallResult result = run({});
  EXPECT_EQ(result.failure, CallFailure::kUnreachable);
  EXPECT_THAT(result.error, testing::HasSubstr(url.endpoint.to_string()));
}

}  // namespace
}  // namespace estafet::http
