#pragma once

#include "cuda/kernels/expert_arguments.h"
#include "cuda/kernels/rows-inl.h"

namespace estafet::cuda {

class RouteTokens {
 public:
  using Arguments = RouteArguments;
  static constexpr int kThreads = kWarpSize;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    auto* scores = reinterpret_cast<float*>(shared_memory());
    float* merits = scores + arguments.experts;
    float* group_merits = merits + arguments.experts;
    auto* chosen = reinterpret_cast<int32_t*>(group_merits + arguments.groups);
    score(arguments, scores, merits);
    if (arguments.table) {
      look_up(arguments, chosen);
    } else {
      if (arguments.kept_groups < arguments.groups) drop_groups(arguments, merits, group_merits);
      uint64_t key = kAboveAll;
      for (int choice = 0; choice < arguments.chosen; ++choice) {
        key = largest_of_lanes<kWarpSize>(best_below(key, merits, lane_index(), arguments.experts, kWarpSize));
        if (lane_index() == 0) chosen[choice] = index_of(key);
      }
    }
    sync_warp();
    write_choices(arguments, scores, chosen);
  }

 private:
  static constexpr uint64_t kAboveAll = ~uint64_t{0};
  // The merit of an expert whose group is not kept. No other merit is NaN.
  static constexpr float kDropped = std::numeric_limits<float>::quiet_NaN();

  // Adding zero leaves only one kind of zero.
  static ESTAFET_DEVICE float comparable(float merit) { return std::isnan(merit) ? kMinusInfinity : merit + 0.0F; }

  // Keys rise with the merit, and among equals fall with the index.
  static ESTAFET_DEVICE uint64_t key_of(const float* merits, int index) {
    const auto bits = std::bit_cast<uint32_t>(merits[index]);
    const uint32_t rising = bits >> 31U != 0 ? ~bits : bits | 0x80000000U;
    return std::isnan(merits[index]) ? 0 : uint64_t{rising} << 32U | ~static_cast<uint32_t>(index);
  }

  static ESTAFET_DEVICE int index_of(uint64_t key) { return static_cast<int>(~static_cast<uint32_t>(key)); }

  static ESTAFET_DEVICE uint64_t best_below(uint64_t limit, const float* merits, int first, int end, int stride) {
    uint64_t best = 0;
    for (int index = first; index < end; index += stride) {
      const uint64_t key = key_of(merits, index);
      if (key < limit) best = greater(best, key);
    }
    return best;
  }

  static ESTAFET_DEVICE float unnormalized_score(ScoreCurve curve, float logit, float peak) {
    if (curve == ScoreCurve::kSoftmax) return power_of_two(kLog2E * (logit - peak));
    if (curve == ScoreCurve::kSigmoid) return sigmoid(logit);
    return sqrtf(greater(logit, 0.0F) + log1pf(power_of_two(-kLog2E * fabsf(logit))));
  }

  static ESTAFET_DEVICE void score(const Arguments& arguments, float* scores, float* merits) {
    float peak = kMinusInfinity;
    for (int expert = lane_index(); expert < arguments.experts; expert += kWarpSize) {
      merits[expert] = load(arguments.logits, block_index(), expert);
      peak = greater(peak, merits[expert]);
    }
    const bool softmax = arguments.curve == ScoreCurve::kSoftmax;
    if (softmax) peak = largest_of_lanes<kWarpSize>(peak);
    float total = 0;
    for (int expert = lane_index(); expert < arguments.experts; expert += kWarpSize) {
      scores[expert] = unnormalized_score(arguments.curve, merits[expert], peak);
      total += scores[expert];
    }
    if (softmax) total = sum_of_lanes<kWarpSize>(total);
    for (int expert = lane_index(); expert < arguments.experts; expert += kWarpSize) {
      if (softmax) scores[expert] /= total;
      const float measure = arguments.by_logits ? merits[expert] : scores[expert];
      merits[expert] = comparable(arguments.bias ? measure + arguments.bias[expert] : measure);
    }
    sync_warp();
  }

  static ESTAFET_DEVICE void look_up(const Arguments& arguments, int32_t* chosen) {
    const int row = arguments.token_of_row ? arguments.token_of_row[block_index()] : block_index();
    const int64_t token =
        lesser(resolve_token(arguments.tokens[row], arguments.last_samples), arguments.table_rows - 1);
    for (int choice = lane_index(); choice < arguments.chosen; choice += kWarpSize) {
      chosen[choice] = static_cast<int32_t>(arguments.table[token * arguments.chosen + choice]);
    }
  }

  static ESTAFET_DEVICE void drop_groups(const Arguments& arguments, float* merits, float* group_merits) {
    const int size = arguments.experts / arguments.groups;
    for (int group = lane_index(); group < arguments.groups; group += kWarpSize) {
      float total = 0;
      uint64_t key = kAboveAll;
      for (int leader = 0; leader < lesser(arguments.group_leaders, size); ++leader) {
        key = best_below(key, merits, group * size, (group + 1) * size, 1);
        total += merits[index_of(key)];
      }
      group_merits[group] = comparable(total);
    }
    sync_warp();
    uint64_t least = kAboveAll;
    for (int kept = 0; kept < arguments.kept_groups; ++kept) {
      least = best_below(least, group_merits, 0, arguments.groups, 1);
    }
    for (int expert = lane_index(); expert < arguments.experts; expert += kWarpSize) {
      if (key_of(group_merits, expert / size) < least) merits[expert] = kDropped;
    }
    sync_warp();
  }

  // A table may name an expert twice.
  static ESTAFET_DEVICE void write_choices(const Arguments& arguments, const float* scores, const int32_t* chosen) {
    float total = 1e-20F;  // so that scores of zero give weights of zero
    for (int choice = 0; choice < arguments.chosen; ++choice) total += scores[chosen[choice]];
    for (int choice = lane_index(); choice < arguments.chosen; choice += kWarpSize) {
      const int expert = chosen[choice];
      int place = 0;
      for (int other = 0; other < arguments.chosen; ++other) {
        if (chosen[other] < expert || (chosen[other] == expert && other < choice)) ++place;
      }
      const float weight = (arguments.normalize ? scores[expert] / total : scores[expert]) * arguments.scale;
      arguments.chosen_experts[int64_t{block_index()} * arguments.chosen_stride + place] = expert;
      store(arguments.weights, block_index(), place, arguments.factors ? weight * arguments.factors[expert] : weight);
    }
  }
};

}  // namespace estafet::cuda
