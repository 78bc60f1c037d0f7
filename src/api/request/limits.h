#pragma once

#include <cstddef>
#include <cstdint>

// What one request may ask for. docs/api.md lists these.
namespace estafet::api {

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

// All the bodies that wait to be parsed.
inline constexpr size_t kMaxBacklogBytes = size_t{256} << 20U;
inline constexpr size_t kMaxCompilingGrammars = 256;

}  // namespace estafet::api
