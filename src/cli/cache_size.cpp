#include "cli/cache_size.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/types.h"

namespace estafet {
namespace {

// Keeps every count of tokens in a pool well inside an int.
constexpr int64_t kMaxPoolTokens = int64_t{1} << 28U;
// However few sequences run, cached prefixes and leased prompts can use this many contexts.
constexpr int kMinUsefulContexts = 32;
// With the default share, a model that fills it still gets this much of the memory that its weights leave.
constexpr double kFallbackShare = 0.25;

int64_t pages_from_share(const CacheSettings& settings, const MemoryFacts& memory) {
  const auto share_of = [](int64_t bytes, double share) {
    return static_cast<int64_t>(static_cast<double>(bytes) * share);
  };
  int64_t budget = share_of(memory.available_bytes, settings.share) - memory.weight_bytes;
  if (!settings.share_given) {
    budget = std::max(budget, share_of(memory.available_bytes - memory.weight_bytes, kFallbackShare));
  }
  if (settings.staging) budget -= settings.staging_bytes.value_or(budget / 2);
  const int64_t useful = int64_t{std::max(settings.max_sequences, kMinUsefulContexts)} *
                         ceil_div(settings.max_model_len, settings.block_size);
  return std::clamp<int64_t>(budget / memory.page_bytes, 0, std::min(useful, kMaxPoolTokens / settings.block_size));
}

int checked_pool_pages(int64_t pages, int block_size, const std::string& source) {
  if (pages > kMaxPoolTokens / block_size) {
    fail(ErrorKind::kTooLarge, "{} asks for {} pages of {} tokens, and a pool holds at most {} tokens", source, pages,
         block_size, kMaxPoolTokens);
  }
  return static_cast<int>(pages);
}

int cache_pages(const CacheSettings& settings, const MemoryFacts& memory) {
  if (!settings.pages && !settings.bytes) return static_cast<int>(pages_from_share(settings, memory));
  return checked_pool_pages(settings.pages ? *settings.pages : *settings.bytes / memory.page_bytes, settings.block_size,
                            settings.source);
}

int staging_pages(const CacheSettings& settings, const MemoryFacts& memory, int pages) {
  if (!settings.staging) return 0;
  if (!settings.staging_bytes) return pages;
  if (*settings.staging_bytes < memory.page_bytes) {
    fail(ErrorKind::kInvalid, "kv_buffer_size is {} bytes, less than one cache page of {}", *settings.staging_bytes,
         memory.page_bytes);
  }
  return checked_pool_pages(*settings.staging_bytes / memory.page_bytes, settings.block_size, "kv_buffer_size");
}

}  // namespace

CacheSize choose_cache_size(const CacheSettings& settings, const MemoryFacts& memory) {
  const int pages = cache_pages(settings, memory);
  const int tokens = pages * settings.block_size;
  if (tokens < settings.max_model_len && (pages == 0 || !settings.may_shorten)) {
    const int needed = ceil_div(settings.max_model_len, settings.block_size);
    fail(ErrorKind::kInvalid,
         "the KV cache is too small: {} gives it {} tokens, and one request of --max-model-len {} needs {} pages ({}); "
         "raise {}, or {} (memory available: {}, weights: {})",
         settings.source, tokens, settings.max_model_len, needed, format_bytes(needed * memory.page_bytes),
         settings.source, pages == 0 ? "free some memory" : fmt::format("lower --max-model-len to {}", tokens),
         format_bytes(memory.available_bytes), format_bytes(memory.weight_bytes));
  }
  return {pages, staging_pages(settings, memory, pages), std::min(tokens, settings.max_model_len)};
}

std::string format_bytes(int64_t bytes) {
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  double count = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; count >= 1024 && unit + 1 < kUnits.size(); ++unit) count /= 1024;
  return fmt::format("{:.1f} {}", count, kUnits.at(unit));
}

}  // namespace estafet
