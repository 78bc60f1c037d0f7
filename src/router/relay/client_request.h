#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"
#include "http/message.h"
#include "router/fleet/prompt_key.h"
#include "translation/translator.h"

namespace estafet::router {

// A client's generation request, and the requests that are made from it for each leg.
class ClientRequest {
 public:
  // A stream with no seed gets `spare_seed`, so that it can be resumed. Throws if the body is not a JSON object.
  // With a translator, its legs are chat completions. `cache_scope` is the one that the instances will give it.
  ClientRequest(const http::Request& request, uint64_t spare_seed, translation::Translator* translator = nullptr,
                std::string_view cache_scope = {});

  const std::string& model() const { return model_; }
  // The model is an adapter with this content.
  void set_adapter(std::string_view digest) { add_adapter(key_, digest); }

  const PromptKey& key() const { return key_; }
  const http::Headers& headers() const { return headers_; }
  // The id that the client chose, if any.
  const std::optional<std::string>& id() const { return id_; }
  bool wants_token_ids() const { return wants_token_ids_; }
  bool is_streamed() const { return is_streamed_; }
  // Of all its prompts.
  int choices() const { return choices_; }
  // Scores of the prompt need all of it computed where the reply is made.
  bool can_be_split() const { return can_be_split_; }

  // `conversation` is an earlier turn's ticket, or null. A pinned rank is left out if the instance has too few `ranks`
  // for it.
  http::Request prefill_leg(const std::string& leg_id, const Json& conversation, std::optional<int> ranks = {}) const;
  // Either of `ticket` and `resume` may be null.
  http::Request decode_leg(const std::string& leg_id, const Json& ticket, const Json& resume) const;

 private:
  http::Request leg(const std::string& leg_id, const Json& members, std::optional<int> rank) const;

  std::string path_;
  http::Headers headers_;
  std::string model_;
  PromptKey key_;
  std::optional<std::string> id_;
  std::optional<int> rank_;
  bool wants_token_ids_ = false;
  bool can_be_split_ = true;
  bool truncates_to_fit_ = false;
  bool is_streamed_ = false;
  int choices_ = 1;
  // The body is written out once: the members that all legs share, as an object's text, and the rest.
  std::string shared_text_;
  Json decode_members_ = Json::object();
};

// Empty if the body names none.
std::string model_named_in(const Json& body);

// The headers of a client's request that an instance should see.
http::Headers passed_headers(const http::Request& request);

// What a decode leg needs to know before the prefill leg has answered, from an earlier ticket of the same instance.
// Null unless that instance pushes.
Json push_source_of(const Json& ticket);
Json push_ticket(Json source, const std::string& leg_id);

// A request that every instance refuses. In refusing it, an instance releases what `ticket` holds.
http::Request release_request(const Json& ticket, int prompts);

}  // namespace estafet::router
