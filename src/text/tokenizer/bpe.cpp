#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/types.h"
#include "base/utf8.h"
#include "text/tokenizer/tokenizer_file.h"
#include "text/tokenizer/vocabulary.h"
#include "text/tokenizer/word_encoder.h"

namespace estafet::tokenizer {
namespace {

// The ranked pairs of tokens that may be joined.
class Merges {
 public:
  // `pairs` holds left, right, left, right... in order of priority.
  Merges(const StringList& pairs, const Vocabulary& vocabulary);

  // Merges the word that fills `tokens` from `start` on: the best pair first, and of equal pairs the leftmost.
  // Takes O(n log n), as a word may be the whole text.
  void apply(std::vector<TokenId>& tokens, size_t start) const;

 private:
  struct Merge {
    TokenId left = kNoToken;
    TokenId right = kNoToken;
    TokenId merged = kNoToken;
    uint32_t rank = 0;
  };

  size_t slot_of(TokenId left, TokenId right) const;

  std::vector<Merge> slots_;  // open addressing
};

constexpr uint64_t pack_pair(uint32_t high, uint32_t low) { return (uint64_t{high} << 32U) | low; }

struct Neighbours {
  int previous;
  int next;
};

// Reused from word to word, unless a huge word has grown it.
struct MergeScratch {
  static constexpr size_t kMaxRetainedSymbols = 4096;

  std::vector<Neighbours> links;
  std::vector<uint64_t> queue;  // a min-heap of (rank, position)
};

Merges::Merges(const StringList& pairs, const Vocabulary& vocabulary) : slots_(std::bit_ceil(pairs.size() + 1)) {
  std::string joined;
  for (size_t rank = 0; rank < pairs.size() / 2; ++rank) {
    const auto id_of = [&](std::string_view spelling) {
      const TokenId token = vocabulary.find(spelling);
      if (token == kNoToken) fail(ErrorKind::kInvalid, "merges[{}] needs '{}', which is not in vocab", rank, spelling);
      return token;
    };
    joined.assign(pairs[2 * rank]).append(pairs[2 * rank + 1]);
    const Merge merge{id_of(pairs[2 * rank]), id_of(pairs[2 * rank + 1]), id_of(joined), static_cast<uint32_t>(rank)};
    slots_[slot_of(merge.left, merge.right)] = merge;
  }
}

size_t Merges::slot_of(TokenId left, TokenId right) const {
  const size_t mask = slots_.size() - 1;
  for (size_t slot = mix64(pack_pair(left, right)) & mask;; slot = (slot + 1) & mask) {
    const Merge& merge = slots_[slot];
    if (merge.merged == kNoToken || (merge.left == left && merge.right == right)) return slot;
  }
}

void Merges::apply(std::vector<TokenId>& tokens, size_t start) const {
  const std::span<TokenId> word = std::span(tokens).subspan(start);
  const int size = count_of(word);
  if (size < 2) return;
  thread_local MergeScratch scratch;
  std::vector<Neighbours>& links = scratch.links;
  std::vector<uint64_t>& queue = scratch.queue;
  links.clear();
  queue.clear();

  const auto merge_at = [&](int at) -> const Merge* {
    if (at < 0 || word[at] == kNoToken || links[at].next == size) return nullptr;
    const Merge& merge = slots_[slot_of(word[at], word[links[at].next])];
    return merge.merged == kNoToken ? nullptr : &merge;
  };
  const auto enqueue = [&](int at) {
    if (const Merge* merge = merge_at(at)) {
      queue.push_back(pack_pair(merge->rank, at));
      std::push_heap(queue.begin(), queue.end(), std::greater<>());
    }
  };
  for (int at = 0; at < size; ++at) {
    links.push_back({.previous = at - 1, .next = at + 1});
    enqueue(at);
  }
  while (!queue.empty()) {
    std::pop_heap(queue.begin(), queue.end(), std::greater<>());
    const uint64_t entry = queue.back();
    queue.pop_back();
    const auto at = static_cast<int>(static_cast<uint32_t>(entry));
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->rank != entry >> 32U) continue;  // one of the pair has changed since
    const int absorbed = links[at].next;
    word[at] = merge->merged;
    word[absorbed] = kNoToken;
    links[at].next = links[absorbed].next;
    if (links[at].next < size) links[links[at].next].previous = at;
    enqueue(links[at].previous);
    enqueue(at);
  }
  tokens.resize(tokens.size() - std::ranges::remove(word, kNoToken).size());
  if (links.size() > MergeScratch::kMaxRetainedSymbols) scratch = {};
}

struct BytePairOptions {
  explicit BytePairOptions(const Json& config) {
    if (!config.contains("merges")) fail(ErrorKind::kUnsupported, "merges is missing, which BPE needs");
    const auto setting = [&](const char* name) { return config.value(name, Json()); };
    for (const char* name : {"continuing_subword_prefix", "end_of_word_suffix", "dropout"}) {
      const Json value = setting(name);
      const bool off = value.is_string() ? value.get<std::string>().empty() : value.is_null() || value == 0;
      if (!off) fail(ErrorKind::kUnsupported, "{} is not supported; it must be null", name);
    }
    if (!setting("unk_token").is_null()) unknown = setting("unk_token").get<std::string>();
    fuse_unknown = setting("fuse_unk") == true;
    byte_fallback = setting("byte_fallback") == true;
    ignore_merges = setting("ignore_merges") == true;
  }

  std::optional<std::string> unknown;
  bool fuse_unknown = false;
  bool byte_fallback = false;
  bool ignore_merges = false;
};

// Starts from a word's characters, and merges neighbours in the order of a list.
class BytePairEncoder final : public WordEncoder {
 public:
  BytePairEncoder(BytePairOptions options, TokenizerFile& file)
      : WordEncoder(file), options_(std::move(options)), merges_(file.merges, vocabulary()) {
    for (char32_t point = 0; point < low_characters_.size(); ++point) {
      std::string character;
      append_utf8(character, point);
      low_characters_[point] = vocabulary().find(character);
    }
    for (size_t byte = 0; byte < fallback_bytes_.size(); ++byte) {
      fallback_bytes_[byte] = options_.byte_fallback ? vocabulary().find(fallback_spelling(byte)) : kNoToken;
    }
  }

  void append_tokens(std::string_view word, std::vector<TokenId>& tokens) const override {
    if (const TokenId whole = options_.ignore_merges ? vocabulary().find(word) : kNoToken; whole != kNoToken) {
      tokens.push_back(whole);
      return;
    }
    const size_t start = tokens.size();
    append_characters(word, tokens);
    merges_.apply(tokens, start);
  }

  // As in `tokenizers`, unk_token is written only at the next known character. Without one, unknown ones are dropped.
  void append_characters(std::string_view word, std::vector<TokenId>& tokens) const override {
    bool unknown_waits = false;
    const auto flush_unknown = [&] {
      if (std::exchange(unknown_waits, false)) tokens.push_back(unknown_token());
    };
    while (!word.empty()) {
      const Utf8Character next = decode_utf8(word);
      const std::string_view character = word.substr(0, next.length);
      word.remove_prefix(next.length);
      const TokenId token =
          next.point < low_characters_.size() ? low_characters_[next.point] : vocabulary().find(character);
      if (token != kNoToken) {
        flush_unknown();
        tokens.push_back(token);
      } else if (!append_fallback_bytes(character, tokens) && options_.unknown) {
        if (!options_.fuse_unknown) flush_unknown();
        unknown_waits = true;
      }
    }
    flush_unknown();
  }

  bool stands_in_for_text(TokenId token) const override {
    return vocabulary().spelling(token) == options_.unknown || std::ranges::count(fallback_bytes_, token) > 0;
  }

 private:
  bool append_fallback_bytes(std::string_view character, std::vector<TokenId>& tokens) const {
    const auto token_of = [&](char byte) { return fallback_bytes_[static_cast<unsigned char>(byte)]; };
    if (std::ranges::count(character, kNoToken, token_of) > 0) return false;
    for (const char byte : character) tokens.push_back(token_of(byte));
    return true;
  }

  TokenId unknown_token() const {
    const TokenId token = vocabulary().find(*options_.unknown);
    if (token == kNoToken) {
      fail(ErrorKind::kInvalid,
           "the text has a character that the tokenizer lacks, and it lacks its unk_token '{}' too", *options_.unknown);
    }
    return token;
  }

  BytePairOptions options_;
  Merges merges_;
  std::array<TokenId, 512> low_characters_{};  // by code point; covers the byte-level alphabet
  std::array<TokenId, 256> fallback_bytes_{};
};

}  // namespace

std::unique_ptr<WordEncoder> make_byte_pair_encoder(const Json& config, TokenizerFile& file) {
  return std::make_unique<BytePairEncoder>(BytePairOptions(config), file);
}

}  // namespace estafet::tokenizer
