#include "engine/request.h"

#include <utility>

namespace estafet {

TokenChain prompt_chain(const Request& request) {
  std::vector<ChainInsert> inserts;
  inserts.reserve(request.images.size());
  for (const PromptImage& image : request.images) {
    inserts.push_back({image.tokens.begin, image.is_mutual ? image.tokens.size() : 0, hash_of_bytes(image.digest)});
  }
  const std::string salt =
      request.adapter ? salt_with_adapter(request.adapter->digest, request.cache_salt) : request.cache_salt;
  return TokenChain(request.prompt, salt, std::move(inserts));
}

}  // namespace estafet
