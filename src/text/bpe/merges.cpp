#include "text/bpe/merges.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <span>
#include <string>

#include "base/error.h"
#include "base/hash.h"

namespace estafet::bpe {
namespace {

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

}  // namespace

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

}  // namespace estafet::bpe
