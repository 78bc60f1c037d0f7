#include "replicas/prefix_guess.h"

#include "base/hash.h"

namespace estafet {

std::vector<uint64_t> prefix_keys(const Request& request, int block_size) {
  std::vector<uint64_t> keys(request.prompt.size() / block_size);
  uint64_t chain = checksum(request.cache_salt.data(), request.cache_salt.size());
  if (request.adapter) chain = checksum(request.adapter->digest.data(), request.adapter->digest.size(), chain);
  auto image = request.images.begin();
  for (int block = 0; block < count_of(keys); ++block) {
    for (; image != request.images.end() && image->tokens.begin / block_size == block; ++image) {
      chain = checksum(image->digest.data(), image->digest.size(), chain);
    }
    chain = checksum(&request.prompt[block * block_size], block_size * sizeof(TokenId), chain);
    keys[block] = chain;
  }
  return keys;
}

int PrefixGuess::matching_blocks(std::span<const uint64_t> keys) const {
  int blocks = 0;
  while (blocks < count_of(keys) && blocks_.contains(keys[blocks])) ++blocks;
  return blocks;
}

void PrefixGuess::remember(std::span<const uint64_t> keys, size_t capacity) {
  blocks_.set_capacity(capacity);
  // As in the cache, a prompt's end is forgotten before its start.
  for (auto key = keys.rbegin(); key != keys.rend(); ++key) blocks_.put(*key, true);
}

}  // namespace estafet
