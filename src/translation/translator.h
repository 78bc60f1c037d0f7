#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "http/fields.h"
#include "http/server.h"

// Serves other chat APIs as chat completions, in an instance and in the router alike. They thereby split and resume as
// chat completions do.
namespace estafet::translation {

// Of any list in a request. The chat completion has tighter limits.
inline constexpr size_t kMaxItems = 65536;

// A field of a chat completion: its max_tokens is cut to the room in the context, and not refused.
inline constexpr const char* kMaxTokensIsCeiling = "estafet_max_tokens_is_ceiling";

// One request and its reply, between an API's form and that of /v1/chat/completions. It does no I/O.
class Translator {
 public:
  virtual ~Translator() = default;

  // Gives the body of the chat completion, without kv_transfer_params. Call it first, on any thread. Throws for a bad
  // field.
  Json read_request(const Json& body);

  // Takes in a chunk of the chat's stream, or its whole reply.
  void add(const Json& chat);
  void finish();
  // Ends a stream early.
  virtual void fail(int status, const Json& error) = 0;

  // The server-sent events since the last call.
  std::string take_events() { return std::exchange(events_, {}); }
  // After finish().
  Json whole_reply() const;
  // The body of a refusal, from the `error` of a chat's.
  virtual Json error_body(int status, const Json& error) const = 0;

 protected:
  // Both APIs answer with a list of these.
  struct Block {
    enum class Kind : uint8_t { kReasoning, kText, kCall };
    Kind kind = Kind::kText;
    std::string text;  // of a call, its arguments
    std::string call_id;
    std::string name;
  };

  struct Answer {
    std::string id;  // without a prefix
    Json model;
    Json created;
    std::vector<Block> blocks;
    std::string finish_reason;
    Json stop_reason;
    int64_t prompt_tokens = 0;
    int64_t cached_tokens = 0;
    int64_t output_tokens = 0;
    int64_t reasoning_tokens = 0;
  };

  const Answer& answer() const { return answer_; }
  // Sends `members` as an event of this type.
  void emit(std::string_view type, Json members);

 private:
  virtual Json chat_request(const http::Field& body) = 0;
  virtual Json reply() const = 0;

  // Called only for a stream. The block is the answer's last.
  virtual void on_start() = 0;
  virtual void on_block_start() = 0;
  virtual void on_block_text(const std::string& text) = 0;
  virtual void on_block_end(bool is_last) = 0;
  virtual void on_end() = 0;

  void add_choice(const Json& choice);
  void add_text(Block::Kind kind, const Json& text);
  void open(Block block);

  bool streams_ = false;
  Answer answer_;
  Json ticket_;
  std::string events_;
};

std::shared_ptr<Translator> responses_translator();
std::shared_ptr<Translator> messages_translator();

// Null for a route that needs none.
std::shared_ptr<Translator> translator_for(std::string_view path);

// Takes a chat completion's reply, stream or error, and sends `reply` its translation.
http::ReplyPtr translated_reply(std::shared_ptr<Translator> translator, http::ReplyPtr reply);

// The fields of a chat completion that make the prompt of a /v1/messages body.
Json messages_prompt(const http::Field& body);

// For translators: copies a member if it is there.
void copy_member(const http::Field& from, std::string_view name, Json& to, std::string_view new_name = {});
// For translators: a string, or a list of texts and images, as the content of a chat's message.
Json chat_content(const http::Field& content);
// For translators: a chat's part for an image in either API's form.
Json image_part(const http::Field& part);

}  // namespace estafet::translation
