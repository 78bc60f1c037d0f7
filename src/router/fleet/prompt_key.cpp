#include "router/fleet/prompt_key.h"

#include <string>
#include <string_view>
#include <utility>

#include "base/adapter.h"
#include "base/hash.h"
#include "base/types.h"
#include "http/request_headers.h"
#include "router/json_members.h"

namespace estafet::router {
namespace {

constexpr size_t kBytesPerToken = 4;
static_assert(kBytesPerToken == sizeof(TokenId), "ids are hashed as text of the same length in tokens");
constexpr size_t kBlockBytes = kKeyBlockTokens * kBytesPerToken;
constexpr size_t kMaxBlocks = 16384;

std::string text_of(const Json& value) {
  if (value.is_null()) return {};
  return value.is_string() ? value.get<std::string>() : dump_json(value);
}

std::string prompt_bytes(const Json& prompt) {
  if (!prompt.is_array()) return text_of(prompt);
  const std::vector<TokenId> ids = ids_in(prompt);
  return {reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(TokenId)};
}

// What stands for an image: its checksum, repeated to the length of a usual image's tokens.
std::string image_bytes(const Json& image) {
  constexpr size_t kImageTokens = 256;
  const std::string text = text_of(image.is_object() ? member(image, "url") : image);
  const std::vector<uint64_t> sums(kImageTokens * kBytesPerToken / sizeof(uint64_t),
                                   checksum(text.data(), text.size()));
  return {reinterpret_cast<const char*>(sums.data()), sums.size() * sizeof(uint64_t)};
}

std::string message_bytes(const Json& message, int& images) {
  // So that a body of many tiny images does not become a huge text. No context holds more.
  constexpr int kMostImages = 4096;
  std::string bytes = text_of(member(message, "role")) + '\n';
  const Json& content = member(message, "content");
  if (content.is_array()) {
    for (const Json& part : content) {
      const Json& image = member(part, "image_url");
      bytes += !image.is_null() && ++images <= kMostImages ? image_bytes(image) : text_of(member(part, "text"));
    }
  } else {
    bytes += text_of(content);
  }
  return bytes + text_of(member(message, "tool_calls"));
}

int tokens_in(std::string_view bytes) { return static_cast<int>(ceil_div(bytes.size(), kBytesPerToken)); }

class KeyBuilder {
 public:
  // For what changes a prompt's KV without being a part of it.
  void mix(std::string_view bytes) { hash_ = checksum(bytes.data(), bytes.size(), hash_); }

  // An open end gets no block, since the text may be continued.
  void add(std::string_view bytes, bool open_end) {
    while (!bytes.empty()) {
      const std::string_view block = bytes.substr(0, kBlockBytes);
      bytes.remove_prefix(block.size());
      mix(block);
      key.tokens += tokens_in(block);
      const bool closed = block.size() == kBlockBytes || !open_end;
      if (closed && key.blocks.size() < kMaxBlocks) key.blocks.push_back({hash_, key.tokens});
    }
  }

  PromptKey key;

 private:
  uint64_t hash_ = 0;
};

}  // namespace

std::vector<TokenId> ids_in(const Json& list) {
  if (!list.is_array()) return {};
  std::vector<TokenId> ids;
  ids.reserve(list.size());
  for (const Json& id : list) ids.push_back(id.is_number_integer() ? id.get<TokenId>() : 0);
  return ids;
}

PromptKey make_prompt_key(const Json& body, std::string_view cache_scope) {
  KeyBuilder builder;
  builder.key.salt = http::salt_in_scope(cache_scope, text_of(member(body, "cache_salt")));
  builder.mix(builder.key.salt);
  for (const char* name : {"chat_template", "chat_template_kwargs"}) builder.mix(text_of(member(body, name)));
  const Json& prompt = member(body, "prompt");
  if (const Json& messages = member(body, "messages"); messages.is_array() && prompt.is_null()) {
    builder.add(text_of(member(body, "tools")), /*open_end=*/false);
    int images = 0;
    for (const Json& message : messages) builder.add(message_bytes(message, images), /*open_end=*/false);
    builder.key.is_one_text = images == 0;
  } else if (prompt.is_array() && !prompt.empty() && !prompt.front().is_number()) {
    builder.add(prompt_bytes(prompt.front()), /*open_end=*/true);
    for (size_t index = 1; index < prompt.size(); ++index) builder.key.tokens += tokens_in(prompt_bytes(prompt[index]));
    builder.key.prompts = count_of(prompt);
    builder.key.ids = ids_in(prompt.front());
  } else {
    builder.add(prompt_bytes(prompt), /*open_end=*/true);
    builder.key.ids = ids_in(prompt);
    builder.key.is_one_text = prompt.is_string();
  }
  return std::move(builder.key);
}

void add_adapter(PromptKey& key, std::string_view digest) {
  key.salt = salt_with_adapter(digest, key.salt);
  const uint64_t mark = checksum(digest.data(), digest.size());
  for (PromptKey::Block& block : key.blocks) block.hash ^= mark;
}

}  // namespace estafet::router
