#include "translation/translated_reply.h"

#include <string>
#include <utility>

#include "http/client.h"
#include "http/sse.h"
#include "http/wrapped_reply.h"

namespace estafet::translation {
namespace {

// A router's instance may send anything.
Json error_in(const Json& body) {
  const bool well_formed = body.contains("error") && body["error"].contains("message");
  return well_formed ? body["error"] : Json{{"message", "an instance sent a reply that is no chat completion"}};
}

class TranslatedReply final : public http::WrappedReply {
 public:
  TranslatedReply(std::shared_ptr<Translator> translator, http::ReplyPtr reply)
      : WrappedReply(std::move(reply)), translator_(std::move(translator)) {}

  void send(http::Response response) override {
    const Json body = http::parse_reply(response.body);
    if (response.status == 200 && !take_in(body)) response.status = 502;
    if (response.status == 200) translator_->finish();
    response.content_type = "application/json";
    response.body = dump_json(response.status == 200 ? translator_->whole_reply()
                                                     : translator_->error_body(response.status, error_in(body)));
    WrappedReply::send(std::move(response));
  }

  void write(std::string_view bytes) override {
    for (const std::string& data : parser_.feed(bytes)) {
      if (!ended_) on_event(data);
    }
    if (const std::string events = translator_->take_events(); !events.empty()) WrappedReply::write(events);
  }

 private:
  void on_event(const std::string& data) {
    ended_ = data == http::kDoneEvent;
    if (ended_) return translator_->finish();
    const Json chunk = http::parse_reply(data);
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
  http::SseParser parser_;
  bool ended_ = false;
};

}  // namespace

http::ReplyPtr translated_reply(std::shared_ptr<Translator> translator, http::ReplyPtr reply) {
  return std::make_shared<TranslatedReply>(std::move(translator), std::move(reply));
}

}  // namespace estafet::translation
