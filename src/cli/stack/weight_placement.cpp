#include "cli/stack/weight_placement.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "base/system_memory.h"

namespace estafet {
namespace {

// Parameters, as an even division among the ranks would give them.
struct HeldWeights {
  double all = 0;
  double of_one_mixture = 0;  // its routed experts
};

HeldWeights held_by(int ranks, const ModelCost& cost, const Topology& topology) {
  const double share = static_cast<double>(ranks) / topology.ranks_per_replica();
  const double experts = static_cast<double>(cost.expert_parameters) / topology.replicas_in_step();
  return {share * (static_cast<double>(cost.parameters - cost.expert_parameters) + experts),
          share * experts / std::max(cost.mixtures, 1)};
}

double stored_bytes_per_weight(const Flags& flags, const ModelFiles& files, const ServeSettings& settings) {
  return bytes_per_weight(with_stored_quantization(settings.backend, flags, files), /*sensitive=*/false);
}

// The bytes of weights that must leave a GPU. Ranks go by its whole memory, since what is free changes as they load.
double excess_bytes(double weight_bytes, const ServeSettings& settings) {
  // The runtime, a step's buffers and a small cache.
  constexpr double kLeastWorkingBytes = 3 * 0x1p30;
  // Once experts must leave, a cache that serves several requests is worth some more of them.
  constexpr double kCacheShare = 0.125;
  const GpuFacts gpu = describe_gpu(settings.gpu->device);
  const CacheSettings& cache = settings.cache;
  const auto total = static_cast<double>(gpu.total_bytes);
  const double free = settings.parallel.has_workers() ? total : static_cast<double>(gpu.free_bytes);
  const int ranks = ranks_sharing_memory(settings);
  const double budget = cache.bytes ? free - static_cast<double>(*cache.bytes) * ranks
                                    : cache.share * (cache.share * total <= free ? total : free);
  const double excess = weight_bytes + std::min(kLeastWorkingBytes * ranks, budget / 2) - budget;
  return excess > 0 && !cache.bytes ? excess + kCacheShare * budget : excess;
}

}  // namespace

ExpertPlacement choose_expert_placement(const Flags& flags, const ModelFiles& files, const ServeSettings& settings) {
  const ModelCost& cost = files.summary.cost;
  if (!settings.gpu || cost.mixtures == 0) return {};
  const double weight_bytes = stored_bytes_per_weight(flags, files, settings);
  const HeldWeights held = held_by(ranks_sharing_memory(settings), cost, settings.parallel.topology);
  const double bytes = flags.given("cpu-offload-gb") ? flags.number("cpu-offload-gb") * 0x1p30
                                                     : excess_bytes(held.all * weight_bytes, settings);
  const double mixtures = std::ceil(bytes / (held.of_one_mixture * weight_bytes));
  return {static_cast<int>(std::clamp<double>(mixtures, 0, cost.mixtures)), cost.mixtures};
}

void check_model_fits(const Flags& flags, const ModelFiles& files, const ServeSettings& settings,
                      ExpertPlacement placement) {
  const ModelCost& cost = files.summary.cost;
  const Topology& topology = settings.parallel.topology;
  const bool asked = flags.given("cpu-offload-gb");
  if (settings.gpu && asked && flags.number("cpu-offload-gb") > 0 && cost.mixtures == 0) {
    log_warning("--cpu-offload-gb has no effect: only experts can stay on the CPU, and this model has none");
  }
  const HeldWeights held = held_by(ranks_sharing_memory(settings), cost, topology);
  check_weights_fit(std::llround(held.all - placement.on_host * held.of_one_mixture),
                    with_stored_quantization(settings.backend, flags, files), settings);
  if (placement.on_host == 0) return;
  const int64_t host_bytes =
      std::llround(placement.on_host * held_by(settings.parallel.local_ranks.size(), cost, topology).of_one_mixture *
                   stored_bytes_per_weight(flags, files, settings));
  const std::string plan = fmt::format("{}, the experts of {} of the {} mixtures ({}) stay on the CPU",
                                       asked ? "With --cpu-offload-gb" : "Since the model does not fit in the GPU",
                                       placement.on_host, placement.mixtures, format_bytes(host_bytes));
  if (const int64_t available = available_memory_bytes(); host_bytes > available) {
    fail(ErrorKind::kTooLarge, "{}, and only {} of its memory is available", plan, format_bytes(available));
  }
  if (asked) {
    log_info("{}", plan);
  } else {
    log_warning("{}, which is slower; --cpu-offload-gb sets how much", plan);
  }
}

}  // namespace estafet
