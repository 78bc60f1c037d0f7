#include "cli/settings/cache_size.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/types.h"
#include "cache/policy.h"
#include "cuda/page_slots.h"

namespace estafet {
namespace {

// Keeps every count of tokens in a pool well inside an int.
constexpr int64_t kMaxPoolTokens = int64_t{1} << 28U;
// However few sequences run, cached prefixes and leased prompts can use this many contexts.
constexpr int kMinUsefulContexts = 32;
// With the default share, a model that fills it still gets this much of the memory that its weights leave.
constexpr double kFallbackShare = 0.25;

// What one engine's budget may be, if the host is to spend `bytes`.
int64_t for_one_engine(int64_t bytes, const MemoryFacts& memory) {
  return std::llround(static_cast<double>(bytes) / memory.copies);
}

int64_t one_page_of_each(const CacheLayout& shape) { return shape.bytes_of(PageCounts(shape.pools.size(), 1)); }

// The budget for pages. On a GPU, pools that share their memory keep some of it free for moving pages.
int64_t for_pages(int64_t bytes, const CacheSettings& settings, const MemoryFacts& memory, const CacheLayout& shape) {
  const bool moves = settings.on_gpu && settings.pools_share && shape.pools.size() > 1;
  return for_one_engine(moves ? cuda::shared_pool_budget(shape, bytes) : bytes, memory);
}

int64_t budget_from_share(const CacheSettings& settings, const MemoryFacts& memory, const CacheLayout& shape) {
  const auto share_of = [](int64_t bytes, double share) {
    return static_cast<int64_t>(static_cast<double>(bytes) * share);
  };
  int64_t budget = share_of(memory.available_bytes, settings.share) - memory.weight_bytes;
  if (settings.on_gpu) {
    // Each of the two steps in flight packs the rows that it stages, in a buffer that may be a quarter too large.
    const int64_t packed = one_page_of_each(shape) * ceil_div(settings.lookahead, settings.block_size) * 5 / 2;
    return std::max<int64_t>(for_pages(budget, settings, memory, shape) - (settings.staging ? packed : 0), 0);
  }
  if (!settings.share_given) {
    budget = std::max(budget, share_of(memory.available_bytes - memory.weight_bytes, kFallbackShare));
  }
  if (settings.staging) budget -= settings.staging_bytes.value_or(budget / 2);
  return for_one_engine(std::max<int64_t>(budget, 0), memory);
}

void check_pool_pages(int64_t pages, int block_size, const std::string& source) {
  if (pages > kMaxPoolTokens / block_size) {
    fail(ErrorKind::kTooLarge, "{} asks for {} pages of {} tokens, and a pool holds at most {} tokens", source, pages,
         block_size, kMaxPoolTokens);
  }
}

// Any pool may take the whole budget, up to `most_pages`.
PageGeometry geometry_within(int64_t budget, const CacheLayout& shape, int64_t most_pages = kMaxPoolTokens) {
  const int64_t smallest_page = std::ranges::min(shape.pools, {}, &PoolLayout::page_bytes).page_bytes;
  const int64_t pages = std::min({budget / smallest_page, most_pages, kMaxPoolTokens / shape.block_size});
  return {.block_size = shape.block_size, .pages = static_cast<int>(pages), .budget = budget};
}

PageGeometry cache_geometry(const CacheSettings& settings, const MemoryFacts& memory, const CacheLayout& shape) {
  const int64_t share = budget_from_share(settings, memory, shape);
  const auto most_pages = [&](int64_t budget) {
    return settings.pools_share ? kMaxPoolTokens : budget / one_page_of_each(shape);
  };
  if (settings.pages) {
    check_pool_pages(*settings.pages, settings.block_size, settings.source);
    // As many states as pages might not fit in the machine, so the share still bounds all but one sequence's needs.
    const int64_t least =
        CachePolicy(shape, 0, settings.lookahead).bytes_at_once(*settings.pages * settings.block_size);
    return {.block_size = settings.block_size, .pages = *settings.pages, .budget = std::max(least, share)};
  }
  if (settings.bytes) {
    check_pool_pages(*settings.bytes / one_page_of_each(shape), settings.block_size, settings.source);
    const int64_t budget = for_pages(*settings.bytes, settings, memory, shape);
    return geometry_within(budget, shape, most_pages(budget));
  }
  const int64_t per_context = std::max(ceil_div(settings.max_model_len, settings.block_size),
                                       shape.pool_of(Retention::kState) ? CachePolicy::kStatesAtOnce : 0);
  return geometry_within(
      share, shape, std::min(std::max(settings.max_sequences, kMinUsefulContexts) * per_context, most_pages(share)));
}

PageGeometry staging_geometry(const CacheSettings& settings, const MemoryFacts& memory, const PageGeometry& cache,
                              const CacheLayout& shape) {
  if (!settings.staging) return {.block_size = settings.block_size};
  if (!settings.staging_bytes) {
    const int64_t most = for_one_engine(memory.host_bytes, memory);
    return settings.on_gpu && most < cache.budget ? geometry_within(most, shape) : cache;
  }
  const int64_t page = one_page_of_each(shape);
  if (*settings.staging_bytes < page) {
    fail(ErrorKind::kInvalid, "kv_buffer_size is {} bytes, less than one cache page of {}", *settings.staging_bytes,
         page);
  }
  check_pool_pages(*settings.staging_bytes / page, settings.block_size, "kv_buffer_size");
  return geometry_within(for_one_engine(*settings.staging_bytes, memory), shape);
}

}  // namespace

CacheSize choose_cache_size(const CacheSettings& settings, const MemoryFacts& memory) {
  const CacheLayout shape = make_layout(memory.parts, {.block_size = settings.block_size});
  const PageGeometry cache = cache_geometry(settings, memory, shape);
  const CacheLayout layout = make_layout(memory.parts, cache);
  const CachePolicy policy(layout, 0, settings.lookahead);
  const int tokens = policy.longest_sequence(settings.max_model_len);
  if (tokens < settings.max_model_len && (tokens == 0 || !settings.may_shorten)) {
    int pages = 0;
    for (int pool = 0; pool < count_of(layout.pools); ++pool) {
      pages = std::max(pages, policy.pages_at_once(pool, settings.max_model_len));
    }
    fail(ErrorKind::kInvalid,
         "the KV cache is too small: {} gives it {} tokens, and one request of --max-model-len {} needs {} pages ({}); "
         "raise {}, or {} (memory available: {}, weights: {})",
         settings.source, tokens, settings.max_model_len, pages,
         format_bytes(policy.bytes_at_once(settings.max_model_len)), settings.source,
         tokens == 0 ? "free some memory" : fmt::format("lower --max-model-len to {}", tokens),
         format_bytes(memory.available_bytes), format_bytes(memory.weight_bytes));
  }
  return {cache, staging_geometry(settings, memory, cache, shape), tokens};
}

std::string format_bytes(int64_t bytes) {
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  double count = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; count >= 1024 && unit + 1 < kUnits.size(); ++unit) count /= 1024;
  return fmt::format("{:.1f} {}", count, kUnits.at(unit));
}

}  // namespace estafet
