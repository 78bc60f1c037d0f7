#include "http/server.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include <future>
#include <vector>

#include "base/json.h"
#include "http/client.h"
#include "http/running_server.h"

namespace estafet::http {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

void describe_request(const Request& request, const ReplyPtr& reply) {
  reply->send({.body = fmt::format("<{} {} {} {}>", request.method, request.path, request.query, request.body)});
}

// Hands its one reply to the test.
struct HeldReply {
  Handler handler() {
    return [this](const Request& /*request*/, const ReplyPtr& reply) {
      reply->on_client_gone([this] { gone.set_value(); });
      arrived.set_value(reply);
    };
  }
  bool client_leaves() { return gone.get_future().wait_for(30s) == std::future_status::ready; }

  std::promise<ReplyPtr> arrived;
  std::promise<void> gone;
};

TEST(Server, AnswersPipelinedRequestsInOrderOnOneConnection) {
  RunningServer running(describe_request);
  RawClient client(running.url());
  client.send("POST /a?x=1 HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi\r\nGET /b HTTP/1.1\r\n\r\n");
  EXPECT_THAT(client.read(">"), EndsWith("<POST /a x=1 hi>"));
  EXPECT_THAT(client.read(">"), EndsWith("<GET /b  >"));
  client.send("GET /c HTTP/1.1\r\nConnection: close\r\n\r\n");
  EXPECT_THAT(client.read(), AllOf(HasSubstr("Connection: close"), EndsWith("<GET /c  >")));
}

TEST(Server, ReadsAChunkedBodyAfterContinue) {
  RunningServer running(describe_request);
  RawClient client(running.url());
  client.send("POST / HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n");
  EXPECT_EQ(client.read("\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
  for (const char byte : std::string_view("2\r\nab\r\n1;x=y\r\nc\r\n0\r\nA: b\r\n\r\n")) client.send({&byte, 1});
  EXPECT_THAT(client.read(">"), EndsWith("<POST /  abc>"));
}

TEST(Server, HeadGetsTheLengthWithoutTheBody) {
  RunningServer running(describe_request);
  RawClient client(running.url());
  client.send("HEAD / HTTP/1.1\r\nConnection: close\r\n\r\n");
  EXPECT_THAT(client.read(), AllOf(HasSubstr("Content-Length: 9\r\n"), EndsWith("\r\n\r\n")));
}

TEST(Server, StreamsInChunksUnlessTheClientIsTooOld) {
  RunningServer running([](const Request& /*request*/, const ReplyPtr& reply) {
    reply->begin_events();
    reply->write_event("a");
    reply->write("");
    reply->end();
  });
  RawClient client(running.url());
  client.send("GET / HTTP/1.1\r\n\r\n");
  EXPECT_THAT(client.read("0\r\n\r\n"), EndsWith("\r\n\r\n9\r\ndata: a\n\n\r\n0\r\n\r\n"));
  client.send("GET / HTTP/1.0\r\n\r\n");
  EXPECT_THAT(client.read(), AllOf(Not(HasSubstr("chunked")), EndsWith("\r\n\r\ndata: a\n\n")));
}

TEST(Server, RefusesBadRequestsWithTheirStatus) {
  RunningServer running(describe_request, {.max_header_bytes = 256, .max_body_bytes = 4});
  std::string many_headers;
  for (int i = 0; i < 5000; ++i) many_headers += "A: b\r\n";
  const std::string chunked = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n";
  const std::vector<std::pair<std::string, int>> cases = {
      {"\x16\x03\x01 hello\r\n\r\n", 400},
      {"POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400},
      {"POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400},
      {chunked + "Content-Length: 1\r\n\r\n0\r\n\r\n", 400},
      {"POST / HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n", 400},
      {chunked + "\r\nzz\r\n", 400},
      {"GET /" + std::string(300, 'a'), 431},
      {"GET / HTTP/1.1\r\n" + many_headers, 431},
      {chunked + "\r\n1;" + std::string(300, 'a'), 431},
      {"POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n", 413},
      {chunked + "\r\n5\r\nabcde", 413},
  };
  for (const auto& [request, status] : cases) {
    RawClient client(running.url());
    client.send(request);
    EXPECT_THAT(client.read(),
                AllOf(StartsWith(fmt::format("HTTP/1.1 {}", status)), EndsWith(fmt::format("\"code\":{}}}}}", status))))
        << request.substr(0, 80);
  }
}

TEST(Server, AClientThatSendsAllOfAHugeBodyStillReadsThe413) {
  RunningServer running(describe_request, {.max_body_bytes = 1000});
  RawClient client(running.url());
  const std::string body(16 << 20, 'x');
  ASSERT_TRUE(client.send(fmt::format("POST / HTTP/1.1\r\nContent-Length: {}\r\n\r\n{}", body.size(), body)));
  EXPECT_THAT(client.read(), HasSubstr("limit of 1000 bytes"));
}

TEST(Server, BoundsTheBodiesThatArriveTogetherAndRecovers) {
  RunningServer running(describe_request, {.max_buffered_body_bytes = 200'000});
  EXPECT_EQ(fetch(running.url(), {.method = "POST", .body = std::string(300'000, 'x')}).response.status, 503);
  EXPECT_EQ(fetch(running.url(), {.method = "POST", .body = std::string(150'000, 'x')}).response.status, 200);
}

TEST(Server, TimesOutSlowAndIdleClients) {
  RunningServer impatient(describe_request, {.read_timeout = 20ms});
  for (const char* start : {"GET / HT", "POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nab"}) {
    RawClient client(impatient.url());
    client.send(start);
    EXPECT_THAT(client.read(), StartsWith("HTTP/1.1 408"));
  }
  RunningServer tidy(describe_request, {.idle_timeout = 20ms});
  EXPECT_EQ(RawClient(tidy.url()).read(), "");
}

TEST(Server, ABlankLineDoesNotBeginARequest) {
  RunningServer running(describe_request, {.idle_timeout = 100ms, .read_timeout = 1ms});
  RawClient client(running.url());
  client.send("\r\n");
  EXPECT_EQ(client.read(), "");
}

TEST(Server, NoticesAClientLeavingBeforeAnythingIsWritten) {
  HeldReply held;
  RunningServer running(held.handler());
  RawClient client(running.url());
  client.send("GET / HTTP/1.1\r\n\r\n");
  const ReplyPtr reply = held.arrived.get_future().get();
  client.close();
  ASSERT_TRUE(held.client_leaves());
  std::promise<void> told_late;
  running.on_loop([&] {
    EXPECT_FALSE(reply->is_open());
    reply->on_client_gone([&] { told_late.set_value(); });
  });
  EXPECT_EQ(told_late.get_future().wait_for(30s), std::future_status::ready);
  running.on_loop([&] { reply->send({}); });
}

TEST(Server, DropsAClientThatDoesNotRead) {
  for (const ServerLimits& limits : {ServerLimits{.max_queued_bytes = 1 << 20}, ServerLimits{.write_timeout = 50ms}}) {
    HeldReply held;
    RunningServer running(held.handler(), limits);
    RawClient client(running.url());
    client.send("GET / HTTP/1.1\r\n\r\n");
    const ReplyPtr reply = held.arrived.get_future().get();
    running.on_loop([&] {
      reply->begin_events();
      for (int i = 0; i < 24; ++i) reply->write(std::string(1 << 20, 'x'));
    });
    EXPECT_TRUE(held.client_leaves());
    running.on_loop([&] { reply->end(); });
  }
}

TEST(Server, AtTheConnectionLimitRefusesOrMakesRoom) {
  HeldReply held;
  RunningServer busy(held.handler(), {.max_connections = 1});
  RawClient first(busy.url());
  first.send("GET / HTTP/1.1\r\n\r\n");
  const ReplyPtr reply = held.arrived.get_future().get();
  EXPECT_EQ(fetch(busy.url(), {}).response.status, 503);
  busy.on_loop([&] { reply->send({}); });

  RunningServer running(describe_request, {.max_connections = 1});
  RawClient idle(running.url());
  idle.send("GET / HTTP/1.1\r\n\r\n");
  idle.read(">");
  std::this_thread::sleep_for(800ms);
  EXPECT_EQ(fetch(running.url(), {}).response.status, 200);
  EXPECT_EQ(idle.read(), "");
}

TEST(Server, AcceptsAgainAfterDescriptorsRanOut) {
  EventLoop loop;
  Server server(loop, {.port = 0});
  server.start([&](const Request& /*request*/, const ReplyPtr& /*reply*/) { loop.stop(); });
  RawClient client({server.endpoint()});
  client.send("GET / HTTP/1.1\r\n\r\n");
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit none{.rlim_cur = 0, .rlim_max = usual.rlim_max};
  bool restored = false;
  Timer timer(loop);
  timer.start(50ms, [&] { restored = setrlimit(RLIMIT_NOFILE, &usual) == 0; });
  setrlimit(RLIMIT_NOFILE, &none);
  loop.run();
  EXPECT_TRUE(restored);
}

TEST(Server, AHeaderValueCannotAddALine) {
  RunningServer running([](const Request& /*request*/, const ReplyPtr& reply) {
    reply->send({.body = "ok", .headers = {{"X-Id", "a\r\nSet-Cookie: b"}, {"content-length", "99"}}});
  });
  const Response response = fetch(running.url(), {}).response;
  EXPECT_EQ(find_header(response.headers, "x-id"), "a  Set-Cookie: b");
  EXPECT_EQ(response.body, "ok");
}

TEST(Server, AnswersForAHandlerThatThrowsOrForgets) {
  RunningServer running([](const Request& request, const ReplyPtr& /*reply*/) {
    if (request.path == "/throw") fail_field("n", "too many");
  });
  EXPECT_EQ(fetch(running.url(), {.path = "/throw"}).response.body,
            R"({"error":{"message":"too many","type":"BadRequestError","param":"n","code":400}})");
  const Response forgotten = fetch(running.url(), {}).response;
  EXPECT_EQ(Json::parse(forgotten.body)["error"]["type"], "InternalServerError");
}

TEST(Server, ShuttingDownLetsRepliesFinish) {
  HeldReply held;
  std::promise<void> stopped;
  RunningServer running(held.handler());
  RawClient idle(running.url());
  RawClient client(running.url());
  client.send("GET / HTTP/1.1\r\n\r\n");
  const ReplyPtr reply = held.arrived.get_future().get();
  running.on_loop([&] { running.server().shut_down([&] { stopped.set_value(); }); });
  EXPECT_EQ(idle.read(), "");
  EXPECT_EQ(fetch(running.url(), {}).failure, CallFailure::kUnreachable);
  const std::future<void> has_stopped = stopped.get_future();
  EXPECT_EQ(has_stopped.wait_for(0s), std::future_status::timeout);
  running.on_loop([&] { reply->send({.body = "late"}); });
  EXPECT_THAT(client.read(), EndsWith("late"));
  EXPECT_EQ(has_stopped.wait_for(30s), std::future_status::ready);
}

TEST(Server, BindsANameAndReportsWhatItCannotBind) {
  RunningServer running([](const Request& request,
                           const ReplyPtr& reply) { reply->send({.status = request.peer_is_loopback ? 200 : 403}); },
                        {}, "localhost");
  EXPECT_EQ(fetch(running.url(), {}).response.status, 200);
  EventLoop loop;
  EXPECT_THAT([&] { Server(loop, {.port = running.url().endpoint.port}); },
              testing::ThrowsMessage<Error>(HasSubstr("already in use")));
  EXPECT_THAT([&] { Server(loop, {.port = 65536}); }, testing::ThrowsMessage<Error>(HasSubstr("65536")));
}

}  // namespace
}  // namespace estafet::http
