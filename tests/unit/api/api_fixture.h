#pragma once

#include <gmock/gmock.h>

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "api/api.h"
#include "base/json.h"
#include "http/sse.h"

namespace estafet {

// Records what it is asked, and says only what a test makes it say.
class ScriptedEngine final : public Engine {
 public:
  RequestId submit(Request request, OutputSink sink) override {
    if (requests.size() == capacity) fail(ErrorKind::kOverloaded, "the queue is full");
    requests.push_back(std::move(request));
    sinks.push_back(std::move(sink));
    return requests.size() - 1;
  }

  void stop_choice(RequestId id, int choice) override { stopped.emplace_back(id, choice); }
  void abort(RequestId id) override { aborted.push_back(id); }
  void decline(const FetchRequest& fetch) override { declined_fetches.push_back(fetch.ticket.lease); }
  void decline(const OfferRequest& offer) override { declined_offers.push_back(offer.lease); }
  void reset_prefix_cache() override {}
  EngineStatus status() const override { return state; }
  std::optional<Ticket> address() const override { return std::nullopt; }

  size_t capacity = 100;
  EngineStatus state;
  std::vector<Request> requests;
  std::vector<OutputSink> sinks;
  std::vector<std::pair<RequestId, int>> stopped;
  std::vector<RequestId> aborted;
  std::vector<std::string> declined_fetches;
  std::vector<std::string> declined_offers;
};

class RecordedReply final : public http::Reply {
 public:
  void send(http::Response response) override {
    if (!std::exchange(open_, false)) return;
    status = response.status;
    body = std::move(response.body);
  }

  void begin_stream(int stream_status, std::string_view /*type*/, const http::Headers& /*headers*/) override {
    status = stream_status;
    streaming_ = true;
  }

  void write(std::string_view bytes) override { body += bytes; }
  void end() override { open_ = false; }
  void abort() override { open_ = false; }
  void on_client_gone(http::Task callback) override { on_gone_ = std::move(callback); }
  bool is_open() const override { return open_; }
  bool is_streaming() const override { return streaming_; }

  void hang_up() {
    open_ = false;
    if (on_gone_) on_gone_();
  }

  Json json() const { return Json::parse(body); }

  // Every event but the closing [DONE].
  std::vector<Json> events() const {
    std::vector<Json> parsed;
    for (const std::string& data : http::SseParser().feed(body)) {
      if (data != "[DONE]") parsed.push_back(Json::parse(data));
    }
    return parsed;
  }

  int status = 0;
  std::string body;

 private:
  bool open_ = true;
  bool streaming_ = false;
  http::Task on_gone_;
};

class ApiTest : public testing::Test {
 protected:
  // Token 0 is "a", token 1 is "b", and so on.
  static Tokenizer letter_tokenizer() {
    return Tokenizer::parse(R"({"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "c": 2, "d": 3}, "merges": []},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"}})");
  }

  static Output token(TokenId id, FinishReason finish = FinishReason::kNone) {
    return {.sample = Sample{.token = id}, .finish = finish};
  }

  Api& api() {
    if (!api_) api_ = std::make_unique<Api>(loop_, engine_, metrics_, options_, letter_tokenizer());
    return *api_;
  }

  std::shared_ptr<RecordedReply> begin(http::Request request) {
    auto reply = std::make_shared<RecordedReply>();
    api().handle(std::move(request), reply);
    return reply;
  }

  // Returns once the request has reached the engine or has been refused.
  std::shared_ptr<RecordedReply> complete(const std::string& body, http::Headers headers = {}) {
    const size_t before = engine_.requests.size();
    auto reply = begin({.method = "POST", .path = "/v1/completions", .headers = std::move(headers), .body = body});
    run_until([&] { return engine_.requests.size() > before || !reply->is_open(); });
    return reply;
  }

  void emit(RequestId id, Output output) {
    engine_.sinks.at(id)(std::move(output));
    run_posted_tasks();
  }

  void run_until(const std::function<bool()>& condition) {
    const Time deadline = Clock::now() + std::chrono::seconds(60);
    while (!condition()) {
      ASSERT_LT(Clock::now(), deadline);
      http::Timer timer(loop_);
      timer.start(std::chrono::milliseconds(1), [this] { loop_.stop(); });
      loop_.run();
    }
  }

  void run_posted_tasks() {
    loop_.post([this] { loop_.stop(); });
    loop_.run();
  }

  ApiOptions options_{.served_names = {"tiny"}, .max_model_len = 64, .vocabulary_size = 4};
  ScriptedEngine engine_;
  Metrics metrics_{{.model_name = "tiny", .max_model_len = 64}};

 private:
  http::EventLoop loop_;
  std::unique_ptr<Api> api_;
};

}  // namespace estafet
