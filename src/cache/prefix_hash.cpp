#include "cache/prefix_hash.h"

#include <cstring>
#include <string>

#include "base/hash.h"

namespace estafet {

PrefixHash hash_of_bytes(std::string_view bytes) {
  PrefixHash hash;
  std::memcpy(&hash, sha256(bytes).data(), sizeof hash);
  return hash;
}

// The leading letters keep a salt from ever spelling a link of the chain.
PrefixHash root_hash(std::string_view salt) { return hash_of_bytes("S" + std::string(salt)); }

PrefixHash extend_hash(const PrefixHash& prefix, std::span<const TokenId> tokens) {
  std::string bytes = "T";
  bytes.append(reinterpret_cast<const char*>(&prefix), sizeof prefix);
  bytes.append(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes());
  return hash_of_bytes(bytes);
}

PrefixHash insert_into_hash(const PrefixHash& prefix, int position, const PrefixHash& content) {
  std::string bytes = "I";
  bytes.append(reinterpret_cast<const char*>(&prefix), sizeof prefix);
  bytes.append(reinterpret_cast<const char*>(&position), sizeof position);
  bytes.append(reinterpret_cast<const char*>(&content), sizeof content);
  return hash_of_bytes(bytes);
}

}  // namespace estafet
