#include "translation/translated_reply.h"

#include <string>
#include <utility>

#include "http/sse.h"

namespace estafet::translation {
namespace {

// A router's instance may send anything.
Json error_in(const Json& body) {
  const bool well_formed = body.contains("error") && body["error"].contains("message");
  return well_formed ? body["error"] : Json{{"message", "an instance sent a reply that is no chat completion"}};
}

Json parse_leniently(const std::string& text) { return Json::parse(text, nullptr, /*allow_exceptions=*/false); }

class TranslatedReply final : public http::Reply {
 public:
  TranslatedReply(std::shared_ptr<Translator> translator, http::ReplyPtr reply)
      : translator_(std::move(translator)), reply_(std::move(reply)) {}

  void send(http::Response response) override {
    const Json body = parse_leniently(response.body);
    if (response.status == 200 && !take_in(body)) response.status = 502;
    if (response.status == 200) translator_->finish();
    response.content_type = "application/json";
    response.body = dump_json(response.status == 200 ? translator_->whole_reply()
                                                     : translator_->error_body(response.status, error_in(body)));
    reply_->send(std::move(response));
  }

  void begin_stream(int status, std::string_view content_type, const http::Headers& headers) override {
    reply_->begin_stream(status, content_type, headers);
  }

  void write(std::string_view bytes) override {
    for (const std::string& data : parser_.feed(bytes)) {
      if (!ended_) on_event(data);
    }
    if (const std::string events = translator_->take_events(); !events.empty()) reply_->write(events);
  }

  void end() override { reply_->end(); }
  void abort() override { reply_->abort(); }
  void on_client_gone(http::Task callback) override { reply_->on_client_gone(std::move(callback)); }
  bool is_open() const override { return reply_->is_open(); }
  bool is_streaming() const override { return reply_->is_streaming(); }

 private:
  void on_event(const std::string& data) {
    ended_ = data == "[DONE]";
    if (ended_) return translator_->finish();
    const Json chunk = parse_leniently(data);
    ended_ = chunk.contains("error") || !take_in(chunk);
    if (!ended_) return;
    const Json error = error_in(chunk);
    const Json code = error.value("code", Json());
    translator_->fail(code.is_number_integer() ? code.get<int>() : 502, error);
  }

  bool take_in(const Json& chat) {
    try {
      translator_->add(chat);
      return true;
    } catch (const Json::exception&) {
      return false;
    }
  }

  std::shared_ptr<Translator> translator_;
  http::ReplyPtr reply_;
  http::SseParser parser_;
  bool ended_ = false;
};

}  // namespace

http::ReplyPtr translated_reply(std::shared_ptr<Translator> translator, http::ReplyPtr reply) {
  return std::make_shared<TranslatedReply>(std::move(translator), std::move(reply));
}

}  // namespace estafet::translation
