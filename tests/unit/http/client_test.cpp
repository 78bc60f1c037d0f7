#include "http/client.h"

#include <gmock/gmock.h>

#include <csignal>
#include <string>
#include <thread>
#include <vector>

#include "base/child_process.h"
#include "base/error.h"
#include "http/server.h"
#include "http/sse.h"

namespace estafet::http {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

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

TEST(EventLoop, ATimerThatIsCancelledAfterItsTimeDoesNotRun) {
  EventLoop loop;
  Timer first(loop);
  Timer second(loop);
  first.start(1ms, [&] {
    second.cancel();
    first.start(5ms, [&] { loop.stop(); });
  });
  second.start(2ms, [] { ADD_FAILURE(); });
  std::this_thread::sleep_for(5ms);
  loop.run();
}

TEST(EventLoop, RunsBackgroundWorkElsewhereAndSignalsOnTheLoop) {
  EventLoop loop;
  std::thread::id worker;
  int received = 0;
  loop.on_signals({SIGUSR1}, [&](int number) {
    received = number;
    loop.stop();
  });
  loop.run_in_background([&] { worker = std::this_thread::get_id(); }, [] { std::raise(SIGUSR1); });
  loop.run();
  EXPECT_NE(worker, std::this_thread::get_id());
  EXPECT_EQ(received, SIGUSR1);
}

TEST(Url, ReadsTheUsualForms) {
  EXPECT_EQ(parse_url("HTTP://Node-1:8100/a/b/").to_string(), "http://node-1:8100/a/b");
  EXPECT_EQ(parse_url("localhost:1").to_string(), "http://localhost:1");
  EXPECT_EQ(parse_url("http://[::1]").endpoint, (Endpoint{"::1", 80}));
}

TEST(Url, RefusesTheRest) {
  for (const char* text : {"", "http://", "ftp://a", "a:0", "a:65536", "a:", "a:1x", "a:99999999999", "::1", "[::1",
                           "[a]:1", "[::1]x", "u@a", "a/b c", "a\r\n", "a?x", "a;b"}) {
    EXPECT_THROW(parse_url(text), Error) << text;
  }
}

TEST(Sse, ReadsTheSameEventsWhereverTheBytesAreCut) {
  const std::string stream = ": ping\n\nevent: x\r\ndata: a\r\ndata:b\r\n\r\n" + format_event(" c\r\nd") + "data: cut";
  for (size_t cut = 0; cut <= stream.size(); ++cut) {
    SseParser parser;
    std::vector<std::string> events = parser.feed(stream.substr(0, cut));
    for (std::string& event : parser.feed(stream.substr(cut))) events.push_back(std::move(event));
    EXPECT_THAT(events, ElementsAre("a\nb", " c\nd")) << cut;
  }
  EXPECT_THROW(SseParser(8).feed("data: too long"), Error);
}

}  // namespace
}  // namespace estafet::http
