#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cache/layout.h"

namespace estafet {

// What the user asked of the cache. `pages` overrides `bytes`, which overrides `share`.
struct CacheSettings {
  std::optional<int> pages;
  std::optional<int64_t> bytes;
  double share = 0.5;  // of the available memory, for weights, cache and staging pool
  bool share_given = false;
  std::string source;       // the setting in force, for messages
  bool on_gpu = false;      // the staging pool is then not in the same memory
  bool pools_share = true;  // or else each pool has memory of its own, for equally many pages

  bool staging = false;
  std::optional<int64_t> staging_bytes;  // without it, the staging pool is as large as the cache

  int block_size = 16;
  int max_sequences = 256;
  int lookahead = 512;  // see CachePolicy
  int max_model_len = 0;
  bool may_shorten = false;  // whether max_model_len gives way to a small cache
};

struct MemoryFacts {
  int64_t available_bytes = 0;  // before the weights were loaded
  int64_t weight_bytes = 0;
  std::vector<PartShare> parts;
  int64_t host_bytes = 0;  // with a GPU: the most that its staging pool takes unasked
  double copies = 1;       // how many times over the ranks of this host hold an engine's cache
};

struct CacheSize {
  PageGeometry cache;
  PageGeometry staging;  // with no pages, if there is no staging pool
  int max_model_len = 0;
};

// Throws an Error that names the settings if the cache cannot hold one request.
CacheSize choose_cache_size(const CacheSettings& settings, const MemoryFacts& memory);

// As in "1.5 GiB".
std::string format_bytes(int64_t bytes);

}  // namespace estafet
