#include "router/relay/client_request.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "http/request_headers.h"
#include "router/json_members.h"

namespace estafet::router {
namespace {

std::optional<std::string> read_client_id(const http::Request& request, const Json& body) {
  std::optional<std::string> id = http::find_request_id(request.headers);
  http::check_request_id(id);
  const Json& field = member(body, "request_id");
  if (!id && field.is_string() && !is_empty_text(field)) id = field.get<std::string>();
  return id;
}

bool scores_prompt(const Json& body) {
  const bool echoes_scores = member(body, "echo") == true && member(body, "logprobs").is_number();
  return echoes_scores || member(body, "max_tokens") == 0 || !member(body, "prompt_logprobs").is_null();
}

}  // namespace

ClientRequest::ClientRequest(const http::Request& request, uint64_t spare_seed, translation::Translator* translator,
                             std::string_view cache_scope)
    : path_(translator != nullptr ? "/v1/chat/completions" : request.path),
      headers_(passed_headers(request)),
      rank_(http::find_pinned_rank(request.headers)) {
  Json body = parse_json(request.body, "the request body");
  if (!body.is_object()) fail(ErrorKind::kInvalid, "the request body must be a JSON object");
  if (translator != nullptr) body = translator->read_request(body);
  model_ = model_named_in(body);
  key_ = make_prompt_key(body, cache_scope);
  id_ = read_client_id(request, body);
  can_be_split_ = !scores_prompt(body);
  truncates_to_fit_ = member(body, "truncate_prompt_tokens") == -1;
  // Anything but false goes on as it is, for the instance to judge.
  const Json& token_ids = member(body, "return_token_ids");
  wants_token_ids_ = !token_ids.is_null() && token_ids != false;

  // It is for an instance to refuse too many.
  constexpr double kMostChoices = 16384;
  const Json& each = member(body, "n");
  choices_ =
      static_cast<int>(std::clamp((each.is_number() ? each.get<double>() : 1) * key_.prompts, 1.0, kMostChoices));

  is_streamed_ = member(body, "stream") == true;
  if (is_streamed_) {
    decode_members_["estafet_output_token_ids"] = true;
    body["estafet_spare_seed"] = spare_seed >> 1U;
  }
  body.erase("kv_transfer_params");
  body.erase("estafet_resume");
  body.erase("estafet_output_token_ids");
  for (const char* name : {"stream", "stream_options", "max_tokens", "max_completion_tokens", "min_tokens",
                           "min_completion_tokens", "return_token_ids"}) {
    if (!body.contains(name)) continue;
    decode_members_[name] = take_member(body, name);
    body.erase(name);
  }
  shared_text_ = dump_json(body);
}

http::Request ClientRequest::prefill_leg(const std::string& leg_id, const Json& conversation,
                                         std::optional<int> ranks) const {
  Json params = conversation;
  params["do_remote_decode"] = true;
  params["do_remote_prefill"] = false;
  for (const char* name : {"remote_engine_id", "remote_block_ids", "remote_host", "remote_port"}) {
    params.emplace(name, nullptr);
  }
  Json members = {{"stream", false}, {"max_tokens", 1}, {"kv_transfer_params", std::move(params)}};
  // Both legs must cut the prompt alike, and that leaves room for the reply. A prefill leg still writes one token.
  for (const char* name : {"max_tokens", "max_completion_tokens"}) {
    if (decode_members_.contains(name)) members[name] = truncates_to_fit_ ? decode_members_[name] : Json(1);
  }
  return leg(leg_id, members, ranks && rank_ >= ranks ? std::nullopt : rank_);
}

http::Request ClientRequest::decode_leg(const std::string& leg_id, const Json& ticket, const Json& resume) const {
  Json members = decode_members_;
  if (!ticket.is_null()) members["kv_transfer_params"] = ticket;
  if (!resume.is_null()) members["estafet_resume"] = resume;
  return leg(leg_id, members, rank_);
}

http::Request ClientRequest::leg(const std::string& leg_id, const Json& members, std::optional<int> rank) const {
  http::Request request{.method = "POST", .path = path_, .headers = headers_, .body = shared_text_};
  request.headers.emplace_back(http::kRequestIdHeader, leg_id);
  if (rank) request.headers.emplace_back(http::kRankHeader, std::to_string(*rank));
  if (members.empty()) return request;
  request.body.pop_back();
  if (request.body != "{") request.body += ',';
  request.body.append(dump_json(members), 1);
  return request;
}

std::string model_named_in(const Json& body) {
  const Json& model = member(body, "model");
  return model.is_string() ? model.get<std::string>() : "";
}

http::Headers passed_headers(const http::Request& request) {
  http::Headers passed;
  for (const char* name : {"Authorization", http::kCacheScopeHeader}) {
    if (const auto value = request.header(name)) passed.emplace_back(name, *value);
  }
  return passed;
}

Json push_source_of(const Json& ticket) {
  Json source;
  if (member(ticket, "transfer_mode") != "push") return source;
  for (const char* name : {"remote_engine_id", "remote_host", "remote_port", "tp_size", "pp_size"}) {
    source[name] = member(ticket, name);
  }
  return source;
}

Json push_ticket(Json source, const std::string& leg_id) {
  source["do_remote_decode"] = false;
  source["do_remote_prefill"] = true;
  source["remote_request_id"] = leg_id;
  return source;
}

http::Request release_request(const Json& ticket, int prompts) {
  // A ticket covers one lease for each prompt, so their number must be the same.
  const Json body = {{"prompt", Json::array_t(prompts, "")}, {"max_tokens", -1}, {"kv_transfer_params", ticket}};
  return {.method = "POST", .path = "/v1/completions", .body = dump_json(body)};
}

}  // namespace estafet::router
