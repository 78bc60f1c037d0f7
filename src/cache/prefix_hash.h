#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/types.h"

namespace estafet {

// Stands for a salt and every token up to some position. It is cut from SHA-256, so a client cannot craft a prompt
// that hits another's KV.
struct PrefixHash {
  uint64_t high = 0;
  uint64_t low = 0;

  bool operator==(const PrefixHash&) const = default;

  struct Hasher {
    size_t operator()(const PrefixHash& hash) const { return hash.low; }
  };
};

PrefixHash hash_of_bytes(std::string_view bytes);
// The hash of no tokens.
PrefixHash root_hash(std::string_view salt);

PrefixHash extend_hash(const PrefixHash& prefix, std::span<const TokenId> tokens);
// For content that stands at `position` of the prefix. No tokens give the same hash.
PrefixHash insert_into_hash(const PrefixHash& prefix, int position, const PrefixHash& content);

}  // namespace estafet
