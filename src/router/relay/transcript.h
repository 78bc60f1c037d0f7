#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/json.h"
#include "base/types.h"
#include "http/message.h"

namespace estafet::router {

// What a client has been sent. It makes the replies of one or more decode legs read as one server's reply, and knows
// where the next leg must pick up. It does no I/O.
class Transcript {
 public:
  Transcript(std::optional<std::string> client_id, bool wants_token_ids)
      : client_id_(std::move(client_id)), wants_token_ids_(wants_token_ids) {}

  void begin_leg(std::string leg_id) { leg_id_ = std::move(leg_id); }
  // A decode leg counts what it fetched as cached, though the request's own prefill leg may have computed it.
  void cap_cached_tokens(int64_t cap) { cached_tokens_cap_ = cap; }

  // The text to send for one chunk of a stream, or nothing if the client has had it. Throws if it is malformed.
  std::optional<std::string> pass_chunk(Json chunk);
  // For a reply that is not streamed. A body that is not JSON is left alone.
  void pass_whole(std::string& body);
  // Those of an instance's headers that the client should see.
  http::Headers pass_headers(const http::Headers& headers) const;

  // The kv_transfer_params that were kept from the client, or null.
  Json take_ticket() { return std::exchange(ticket_, nullptr); }

  int64_t tokens() const { return tokens_; }
  // The usage chunk comes last, so only [DONE] is missing after it.
  bool has_usage() const { return has_usage_; }
  // False if text came without its token ids.
  bool can_resume() const { return can_resume_; }
  // The value of estafet_resume, or null if nothing has been sent.
  Json resume_point() const;

 private:
  struct Choice {
    std::vector<TokenId> tokens;
    bool finished = false;
  };

  void rewrite_envelope(Json& reply);
  // False if the choice had already finished.
  bool record(Json& choice);

  std::optional<std::string> client_id_;
  bool wants_token_ids_;
  std::string leg_id_;
  Json id_;
  Json created_;
  Json ticket_;
  std::map<int, Choice> choices_;
  int64_t tokens_ = 0;
  std::optional<int64_t> cached_tokens_cap_;
  bool has_usage_ = false;
  bool can_resume_ = true;
};

}  // namespace estafet::router
