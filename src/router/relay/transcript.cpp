#include "router/relay/transcript.h"

#include "base/error.h"
#include "http/client.h"
#include "http/request_headers.h"
#include "router/json_members.h"

namespace estafet::router {

std::optional<std::string> Transcript::pass_chunk(Json chunk) {
  if (!member(chunk, "choices").is_array()) fail(ErrorKind::kUnavailable, "a chunk of the stream has no choices");
  rewrite_envelope(chunk);
  chunk.erase("kv_transfer_params");
  if (!wants_token_ids_) take_member(chunk, "prompt_token_ids");

  Json& choices = chunk["choices"];
  if (choices.empty()) {
    has_usage_ = !member(chunk, "usage").is_null();
    return dump_json(chunk);
  }
  Json news = Json::array();
  for (Json& choice : choices) {
    if (record(choice)) news.push_back(std::move(choice));
  }
  choices = std::move(news);
  return choices.empty() ? std::nullopt : std::optional(dump_json(chunk));
}

void Transcript::pass_whole(std::string& body) {
  Json reply = http::parse_reply(body);
  if (reply.is_null()) return;
  rewrite_envelope(reply);
  body = dump_json(reply);
}

http::Headers Transcript::pass_headers(const http::Headers& headers) const {
  http::Headers passed;
  if (const auto id = http::find_header(headers, http::kRequestIdHeader)) {
    passed.emplace_back(http::kRequestIdHeader, client_id_.value_or(std::string(*id)));
  }
  if (const auto delay = http::find_header(headers, "Retry-After")) passed.emplace_back("Retry-After", *delay);
  return passed;
}

Json Transcript::resume_point() const {
  Json point;
  for (const auto& [index, choice] : choices_) point.push_back({{"index", index}, {"token_ids", choice.tokens}});
  return point;
}

void Transcript::rewrite_envelope(Json& reply) {
  ticket_ = take_member(reply, "kv_transfer_params");
  const Json& cached = member(member(member(reply, "usage"), "prompt_tokens_details"), "cached_tokens");
  if (cached_tokens_cap_ && cached.is_number_integer() && cached > *cached_tokens_cap_) {
    reply["usage"]["prompt_tokens_details"]["cached_tokens"] = *cached_tokens_cap_;
  }
  if (!member(reply, "id").is_string()) return;
  if (id_.is_null()) {
    auto id = reply["id"].get<std::string>();
    const size_t place = id.find(leg_id_);
    if (client_id_ && place != std::string::npos) id.replace(place, leg_id_.size(), *client_id_);
    id_ = id;
    created_ = member(reply, "created");
  }
  reply["id"] = id_;
  if (!created_.is_null()) reply["created"] = created_;
}

bool Transcript::record(Json& choice) {
  const Json& index = member(choice, "index");
  if (!index.is_number_integer()) fail(ErrorKind::kUnavailable, "a choice in the stream has no index");
  const Json& ids = member(choice, "token_ids");
  const auto tokens = ids.is_null() ? std::vector<TokenId>() : ids.get<std::vector<TokenId>>();
  Choice& sent = choices_[index.get<int>()];
  if (sent.finished) return false;

  const bool opens_chat = !member(member(choice, "delta"), "role").is_null();
  if (ids.is_null() && !opens_chat) can_resume_ = false;
  sent.tokens.insert(sent.tokens.end(), tokens.begin(), tokens.end());
  sent.finished = !member(choice, "finish_reason").is_null();
  tokens_ += count_of(tokens);
  if (!wants_token_ids_) {
    take_member(choice, "token_ids");
    take_member(choice, "prompt_token_ids");
  }
  return true;
}

}  // namespace estafet::router
