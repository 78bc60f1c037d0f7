#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "api/request/chat_images.h"
#include "api/request/fields.h"
#include "api/served_model.h"
#include "base/types.h"
#include "text/marked_text.h"

namespace estafet::api {

struct ChatPrompt {
  MarkedText marked;
  // The role that answers, and what the last message already holds if it is that role's.
  std::string answer_role;
  std::string answer_start;
};

// The body's messages, tools and template settings through the chat template. `images` are the body's, and the text
// has the image token once for each of their tiles.
ChatPrompt render_chat_prompt(const Field& body, const ServedModel& model, const ChatImages& images = {});

// Adds the tokenizer's special tokens if the body asks for them, but never a second BOS. Gives nothing past
// `max_tokens`.
std::optional<std::vector<TokenId>> encode_chat_prompt(const Field& body, const ServedModel& model,
                                                       const MarkedText& prompt, size_t max_tokens);

}  // namespace estafet::api
