#include "cli/stack/weight_placement.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "base/error.h"
#include "base/log.h"
#include "base/types.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/gguf/tensor_types.h"
#include "cli/stack/drafter_loading.h"
#include "cli/stack/image_loading.h"
#include "cli/stack/weight_sharing.h"

namespace estafet {
namespace {

// Parameters, as an even division among the ranks would give them.
struct HeldWeights {
  double all = 0;
  double of_one_mixture = 0;  // its routed experts
};

// Replicas may share their equal weights, so only `distinct` of the `ranks` take memory for those.
HeldWeights held_by(int ranks, int distinct, const ModelCost& cost, const Topology& topology) {
  const auto share_of = [&](int64_t parameters, int holders) {
    return static_cast<double>(parameters) * holders / topology.ranks_per_replica();
  };
  const double experts =
      share_of(cost.expert_parameters, topology.spreads_experts ? ranks : distinct) / topology.replicas_in_step();
  return {share_of(cost.parameters - cost.expert_parameters, distinct) + experts, experts / std::max(cost.mixtures, 1)};
}

HeldWeights held_on_host(const ModelCost& cost, const ServeSettings& settings) {
  const Topology& topology = settings.parallel.topology;
  const int ranks = settings.parallel.local_ranks.size();
  const int copies = settings.backend.shared_weights ? nodes_divided_by(ranks) : ranks;
  return held_by(ranks, std::min(ranks, copies * topology.ranks_per_replica()), cost, topology);
}

HeldWeights held_on_device(const ModelCost& cost, const ServeSettings& settings) {
  if (!settings.gpu) return held_on_host(cost, settings);
  const int ranks = ranks_sharing_memory(settings);
  return held_by(ranks, ranks, cost, settings.parallel.topology);
}

// Each rank of a pipeline's first stage has a whole vision tower, and those of its last stage divide a drafting head.
// Ranks that share their weights may have only one of each.
AttachedWeights attached_on_device(const Flags& flags, const ModelFiles& files, const ServeSettings& settings,
                                   double weight_bytes) {
  const Topology& topology = settings.parallel.topology;
  const bool shared = !settings.gpu && settings.backend.shared_weights;
  const int stage_ranks = ceil_div(ranks_sharing_memory(settings), topology.stages);
  const int head_shares = shared ? std::min(stage_ranks, topology.tensor) : stage_ranks;
  return {(shared ? 1 : stage_ranks) * vision_tower_bytes(files, settings),
          head_shares * drafting_head_bytes(flags, settings, files, weight_bytes) / topology.tensor};
}

// A GGUF file mixes its types, and names each one. On a GPU a code has 4, 6 or 8 bits.
double gguf_bytes_per_weight(const gguf::File& file, bool on_gpu) {
  constexpr double kUsualFactorBits = 0.75;
  double bytes = 0;
  double weights = 0;
  for (const auto& [name, tensor] : file.tensors()) {
    const gguf::TensorType* type = gguf::find_tensor_type(tensor.type_id);
    const double count = std::accumulate(tensor.shape.begin(), tensor.shape.end(), 1.0, std::multiplies());
    const bool coded = type != nullptr && !type->dtype;
    const int code_bits = coded ? round_up(std::max(8 * type->block_bytes / type->block_size, 4), 2) : 0;
    const double coded_bits = on_gpu || !coded ? code_bits + kUsualFactorBits : type->form.bits_per_weight();
    bytes += count * (coded ? coded_bits / 8 : sizeof(uint16_t));
    weights += count;
  }
  return weights > 0 ? bytes / weights : sizeof(uint16_t);
}

double stored_bytes_per_weight(const Flags& flags, const ModelFiles& files, const ServeSettings& settings) {
  const bool as_in_file = settings.backend.quantization == Quantization::kNone && flags.text("load-format") != "dummy";
  if (files.gguf && as_in_file && (settings.gpu || files.config.quantized_bits > 0)) {
    return gguf_bytes_per_weight(*files.gguf, settings.gpu.has_value());
  }
  return bytes_per_weight(with_stored_quantization(settings.backend, flags, files), /*sensitive=*/false);
}

// The bytes of weights that must leave a GPU. Ranks go by its whole memory, since what is free changes as they load.
double excess_bytes(double weight_bytes, const ServeSettings& settings) {
  // The runtime, a step's buffers and a small cache.
  constexpr double kLeastWorkingBytes = 3 * 0x1p30;
  // If experts must leave anyway, some more do, so that the cache can serve several requests.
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
  const HeldWeights held = held_on_device(cost, settings);
  const AttachedWeights attached = attached_on_device(flags, files, settings, weight_bytes);
  const double held_bytes = held.all * weight_bytes + static_cast<double>(attached.bytes());
  const double bytes =
      flags.given("cpu-offload-gb") ? flags.number("cpu-offload-gb") * 0x1p30 : excess_bytes(held_bytes, settings);
  const double mixtures = std::ceil(bytes / (held.of_one_mixture * weight_bytes));
  return {static_cast<int>(std::clamp<double>(mixtures, 0, cost.mixtures)), cost.mixtures};
}

void check_model_fits(const Flags& flags, const ModelFiles& files, const ServeSettings& settings,
                      ExpertPlacement placement) {
  const ModelCost& cost = files.summary.cost;
  const bool asked = flags.given("cpu-offload-gb");
  if (settings.gpu && asked && flags.number("cpu-offload-gb") > 0 && cost.mixtures == 0) {
    log_warning("--cpu-offload-gb has no effect: only experts can stay on the CPU, and this model has none");
  }
  const double weight_bytes = stored_bytes_per_weight(flags, files, settings);
  const HeldWeights held = held_on_device(cost, settings);
  check_weights_fit(std::llround(held.all - placement.on_host * held.of_one_mixture),
                    with_stored_quantization(settings.backend, flags, files), settings, weight_bytes,
                    attached_on_device(flags, files, settings, weight_bytes));
  if (placement.on_host == 0) return;
  const int64_t host_bytes =
      std::llround(placement.on_host * held_on_host(cost, settings).of_one_mixture * weight_bytes);
  const std::string plan = fmt::format("{}, the experts of {} of the {} mixtures ({}) stay on the CPU",
                                       asked ? "With --cpu-offload-gb" : "Since the model does not fit in the GPU",
                                       placement.on_host, placement.mixtures, format_bytes(host_bytes));
  if (const int64_t available = host_memory_for_weights(settings); host_bytes > available) {
    fail(ErrorKind::kTooLarge, "{}, and only {} of its memory is available", plan, format_bytes(available));
  }
  if (asked) {
    log_info("{}", plan);
  } else {
    log_warning("{}, which is slower; --cpu-offload-gb sets how much", plan);
  }
}

// Without this check the kernel would end a CPU's process during the load, with no message.
void check_weights_fit(int64_t parameters, const CpuOptions& stored, const ServeSettings& settings,
                       std::optional<double> known_bytes, AttachedWeights attached) {
  const int64_t available =
      settings.gpu ? describe_gpu(settings.gpu->device).free_bytes : host_memory_for_weights(settings);
  const double parameter_bytes = known_bytes.value_or(bytes_per_weight(stored, /*sensitive=*/false));
  if (static_cast<double>(parameters) * parameter_bytes > static_cast<double>(available - attached.bytes())) {
    std::string beside;
    if (attached.tower > 0) {
      beside = fmt::format(", its vision tower takes {} without --language-model-only", format_bytes(attached.tower));
    }
    if (attached.drafting_head > 0) {
      beside += fmt::format(", the head of --speculative-config takes {}", format_bytes(attached.drafting_head));
    }
    fail(ErrorKind::kTooLarge,
         "the model's {} parameters take {:.2g} bytes each with --dtype {} and --quantization {}{}, and only {} of "
         "{}memory is available",
         parameters, parameter_bytes, name_of(stored.dtype), name_of(stored.quantization), beside,
         format_bytes(available), settings.gpu ? "the GPU's " : "");
  }
}

}  // namespace estafet
