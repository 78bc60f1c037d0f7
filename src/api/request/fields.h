#pragma once

#include <cstddef>
#include <cstdint>

#include "http/fields.h"

// What the readers of a request's fields share.
namespace estafet::api {

using http::Field;
using http::kMaxInt;
using http::quote;
using http::refuse;

// Whether truncation_side asks to keep the start of a text that is too long, and not its end.
inline bool truncation_keeps_start(const Field& body, bool fallback) {
  const auto side = body.find("truncation_side");
  if (!side) return fallback;
  if (side->text() != "left" && side->text() != "right") side->expect("'left' or 'right'");
  return side->text() == "right";
}

// What one request may ask for. docs/api.md lists these.
inline constexpr int kMaxChoicesPerPrompt = 128;
inline constexpr int kMaxChoices = 2048;  // prompts times n
inline constexpr size_t kMaxMessages = 16384;
inline constexpr size_t kMaxContentParts = 4096;  // of one message
inline constexpr size_t kMaxTools = 1024;         // also the tool calls of one message

inline constexpr size_t kMaxStopStrings = 256;
inline constexpr size_t kMaxStopBytes = 4096;  // all together
inline constexpr size_t kMaxStopTokens = 1024;
inline constexpr size_t kMaxLogitBiases = 2048;
inline constexpr size_t kMaxAllowedTokens = 16384;
inline constexpr size_t kMaxBadWords = 256;
inline constexpr size_t kMaxBadWordBytes = 128;
inline constexpr size_t kMaxGuidedChoices = 4096;

inline constexpr size_t kMaxCacheSaltCharacters = 1024;
inline constexpr size_t kMaxNameBytes = 256;  // a role, a host, an engine id
// Text that need not fit the context: for /tokenize, or before truncate_prompt_tokens.
inline constexpr size_t kMaxLooseTextBytes = size_t{8} << 20U;
inline constexpr size_t kMaxDetokenizeTokens = size_t{1} << 20U;
// Tokens and logprobs that wait to be written, over all the choices of one reply, and over all replies.
inline constexpr int64_t kMaxReplyEntries = int64_t{1} << 22U;
inline constexpr int64_t kMaxEntriesOfAllReplies = int64_t{1} << 24U;

}  // namespace estafet::api
