#include "translation/translator.h"

#include <fmt/format.h>

#include <initializer_list>

#include "http/client.h"
#include "http/handler.h"
#include "http/sse.h"

namespace estafet::translation {
namespace {

// Behind a router, the reply is another server's and may have any form.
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

Json Translator::read_request(const Json& body) {
  const http::Field fields(body);
  Json chat = chat_request(fields);
  // What every API takes in the chat's own spelling.
  const auto copy = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) copy_member(fields, name, chat);
  };
  copy({"temperature", "top_p", "top_k", "min_p", "seed", "presence_penalty", "frequency_penalty", "repetition_penalty",
        "logit_bias", "allowed_token_ids", "bad_words", "structured_outputs"});
  copy({"min_tokens", "ignore_eos", "stop_token_ids", "include_stop_str_in_output", "skip_special_tokens"});
  copy({"thinking_token_budget", "repetition_detection", "watermarking", "vllm_xargs", "ec_transfer_params"});
  copy({"model", "priority", "cache_salt", "request_id", "mm_processor_kwargs"});
  streams_ = fields.flag("stream");
  chat["stream"] = streams_;
  // The first chunk then has the length of the prompt.
  if (streams_) chat["stream_options"] = {{"include_usage", true}, {"continuous_usage_stats", true}};
  return chat;
}

void Translator::add(const Json& chat) {
  if (const Json usage = chat.value("usage", Json()); usage.is_object()) {
    answer_.prompt_tokens = usage.value("prompt_tokens", 0);
    answer_.output_tokens = usage.value("completion_tokens", 0);
    const Json details = usage.value("prompt_tokens_details", Json());
    if (details.is_object()) answer_.cached_tokens = details.value("cached_tokens", 0);
    const Json output = usage.value("completion_tokens_details", Json());
    if (output.is_object()) answer_.reasoning_tokens = output.value("reasoning_tokens", 0);
  }
  ticket_ = chat.value("kv_transfer_params", Json());
  if (answer_.id.empty()) {
    const std::string id = chat.at("id");
    answer_.id = id.substr(id.find('-') + 1);
    answer_.model = chat.at("model");
    answer_.created = chat.at("created");
    if (streams_) on_start();
  }
  for (const Json& choice : chat.at("choices")) add_choice(choice);
}

// The rest of an open call comes before any text in the same chunk, and new calls after it.
void Translator::add_choice(const Json& choice) {
  const Json& delta = choice.at(streams_ ? "delta" : "message");
  const Json calls = delta.value("tool_calls", Json::array());
  for (const Json& call : calls) {
    if (!call.contains("id")) add_text(Block::Kind::kCall, call.at("function").at("arguments"));
  }
  add_text(Block::Kind::kReasoning, delta.value("reasoning", Json()));
  add_text(Block::Kind::kText, delta.value("content", Json()));
  for (const Json& call : calls) {
    if (!call.contains("id")) continue;
    open({.kind = Block::Kind::kCall, .call_id = call.at("id"), .name = call.at("function").at("name")});
    add_text(Block::Kind::kCall, call.at("function").at("arguments"));
  }
  if (const Json& reason = choice.at("finish_reason"); reason.is_string()) {
    answer_.finish_reason = reason;
    answer_.stop_reason = choice.value("stop_reason", Json());
  }
}

void Translator::add_text(Block::Kind kind, const Json& text) {
  if (!text.is_string() || is_empty_text(text)) return;
  if (answer_.blocks.empty() || answer_.blocks.back().kind != kind) open({.kind = kind});
  const auto& piece = text.get_ref<const std::string&>();
  answer_.blocks.back().text += piece;
  if (streams_) on_block_text(piece);
}

void Translator::open(Block block) {
  if (streams_ && !answer_.blocks.empty()) on_block_end(/*is_last=*/false);
  answer_.blocks.push_back(std::move(block));
  if (streams_) on_block_start();
}

void Translator::finish() {
  if (answer_.blocks.empty()) open({.kind = Block::Kind::kText});
  if (!streams_) return;
  on_block_end(/*is_last=*/true);
  on_end();
}

Json Translator::whole_reply() const {
  Json whole = reply();
  if (!ticket_.is_null()) whole["kv_transfer_params"] = ticket_;
  return whole;
}

void Translator::emit(std::string_view type, Json members) {
  members["type"] = type;
  events_ += fmt::format("event: {}\n{}", type, http::format_event(dump_json(members)));
}

std::shared_ptr<Translator> translator_for(std::string_view path) {
  if (path == "/v1/responses") return responses_translator();
  return path == "/v1/messages" ? messages_translator() : nullptr;
}

http::ReplyPtr translated_reply(std::shared_ptr<Translator> translator, http::ReplyPtr reply) {
  return std::make_shared<TranslatedReply>(std::move(translator), std::move(reply));
}

void copy_member(const http::Field& from, std::string_view name, Json& to, std::string_view new_name) {
  if (const auto member = from.find(name)) to[new_name.empty() ? name : new_name] = member->json();
}

Json image_part(const http::Field& part) {
  const auto with_url = [](std::string url) -> Json {
    return {{"type", "image_url"}, {"image_url", {{"url", std::move(url)}}}};
  };
  if (part.require("type").text() == "input_image") {
    if (!part.find("image_url") && part.find("file_id")) {
      part.refuse("has a file_id, but no file is stored: send image_url");
    }
    const http::Field url = part.require("image_url");
    return with_url(url.json().is_object() ? url.require("url").text() : url.text());
  }
  const http::Field source = part.require("source");
  const http::Field kind = source.require("type");
  if (kind.text() == "url") return with_url(source.require("url").text());
  if (kind.text() != "base64") kind.expect("'base64' or 'url'");
  // The file's own first bytes tell its format.
  return with_url("data:;base64," + source.require("data").text());
}

Json chat_content(const http::Field& content) {
  if (content.json().is_string()) return content.json();
  if (!content.json().is_array()) content.expect("a string or a list of parts");
  Json parts = Json::array();
  for (const http::Field& part : content.items(kMaxItems)) {
    const std::string& type = part.require("type").text();
    // Every tool is in the prompt already, deferred or not.
    if (type == "tool_reference") {
      parts.push_back(
          {{"type", "text"}, {"text", fmt::format("Tool available: {}\n", part.require("tool_name").text())}});
      continue;
    }
    if (type == "image" || type == "input_image") {
      parts.push_back(image_part(part));
      continue;
    }
    if (type != "text" && !type.ends_with("_text") && type != "refusal") {
      part.refuse(fmt::format("has the type {}, but only text and images are supported", http::quote(type)));
    }
    parts.push_back({{"type", "text"}, {"text", part.require(type == "refusal" ? type : "text").text()}});
  }
  return parts;
}

}  // namespace estafet::translation
