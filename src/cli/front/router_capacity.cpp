#include "cli/front/router_capacity.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "http/capacity_header.h"

namespace estafet {
namespace {

// Data-parallel ranks count as one engine that divides each step's work among them.
Capacity capacity_of(const std::vector<EngineStatus>& ranks, const ServeSettings& settings) {
  const double count = count_of(ranks);
  const auto of_all = [&](int each) {
    return static_cast<int>(std::min<double>(each * count, std::numeric_limits<int>::max()));
  };
  Capacity capacity{.on_gpu = settings.gpu.has_value(),
                    .transfers = settings.transfer.has_value(),
                    .step_tokens = of_all(settings.engine.max_batched_tokens),
                    .max_streams = of_all(settings.engine.max_sequences),
                    .cache_tokens = 0};
  for (const EngineStatus& rank : ranks) {
    capacity.cache_tokens += int64_t{rank.total_pages} * settings.engine.geometry.block_size;
    if (const auto& own = rank.costs; own && !capacity.costs) {
      capacity.costs = {own->step, own->stream / count, own->context_token / count, own->prompt_token / count,
                        own->attended_token / count};
    }
  }
  return capacity;
}

}  // namespace

http::Handler with_capacity(http::Handler handler, const Engine& engine, const ServeSettings& settings) {
  return http::with_capacity_header(std::move(handler),
                                    [&engine, &settings] { return capacity_of(engine.rank_statuses(), settings); });
}

}  // namespace estafet
