#include "backend/cpu/expert/routing.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "backend/cpu/host_values.h"
#include "base/error.h"

namespace estafet::cpu {
namespace {

constexpr int kScoresPerTask = 2048;

// Keeps the `count` candidates of most merit, in ascending order.
void keep_most_merit(std::vector<int>& candidates, int count, std::span<const float> merits) {
  std::ranges::partial_sort(candidates, candidates.begin() + count, [&](int first, int second) {
    return merits[first] != merits[second] ? merits[first] > merits[second] : first < second;
  });
  candidates.resize(count);
  std::ranges::sort(candidates);
}

// NaN would break the ordering that sorting needs.
float comparable(float merit) { return std::isnan(merit) ? -std::numeric_limits<float>::infinity() : merit; }

// Routes one token at a time.
class ExpertChooser {
 public:
  ExpertChooser(const Kernels& kernels, const Router& router, int experts)
      : kernels_(kernels), router_(router), routing_(router.routing), scores_(experts), merits_(experts) {}

  void route(const float* logits, TokenId token, int32_t* experts, float* weights) {
    score(logits);
    router_.table != nullptr ? look_up(token) : choose(routing_.by_logits ? logits : scores_.data());
    float total = 1e-20F;  // so that scores of zero give weights of zero
    for (const int expert : chosen_) total += scores_[expert];
    for (const int expert : chosen_) {
      *experts++ = expert;
      const float weight = (routing_.normalize ? scores_[expert] / total : scores_[expert]) * routing_.scale;
      *weights++ = router_.factors != nullptr ? weight * floats_of(*router_.factors)[expert] : weight;
    }
  }

 private:
  void score(const float* logits) {
    const std::span<const float> row(logits, scores_.size());
    if (routing_.scoring == Scoring::kSigmoid) {
      std::ranges::fill(scores_, 1.0F);
      kernels_.multiply_by_sigmoid(logits, count_of(scores_), scores_.data());
    } else if (routing_.scoring == Scoring::kSoftmax) {
      const float largest = std::ranges::max(row);
      std::ranges::transform(row, scores_.begin(), [&](float logit) { return std::exp(logit - largest); });
      const float total = std::accumulate(scores_.begin(), scores_.end(), 0.0F);
      for (float& value : scores_) value /= total;
    } else {
      std::ranges::transform(row, scores_.begin(), [](float logit) {
        return std::sqrt(std::max(logit, 0.0F) + std::log1p(std::exp(-std::abs(logit))));
      });
    }
  }

  void look_up(TokenId token) {
    const std::span<const float> table = floats_of(*router_.table);
    ESTAFET_CHECK(token >= 0 && token < std::ssize(table) / routing_.chosen);
    chosen_.clear();
    for (const float expert : table.subspan(int64_t{token} * routing_.chosen, routing_.chosen)) {
      chosen_.push_back(static_cast<int>(expert));
    }
    std::ranges::sort(chosen_);
  }

  void choose(const float* measures) {
    for (int expert = 0; expert < count_of(scores_); ++expert) {
      merits_[expert] = comparable(measures[expert] + (router_.bias != nullptr ? floats_of(*router_.bias)[expert] : 0));
    }
    choose_groups();
    chosen_.clear();
    for (const int group : groups_) add_members(group);
    keep_most_merit(chosen_, routing_.chosen, merits_);
  }

  void choose_groups() {
    groups_.resize(routing_.groups);
    std::iota(groups_.begin(), groups_.end(), 0);
    if (routing_.kept_groups == routing_.groups) return;
    group_merits_.clear();
    for (const int group : groups_) {
      chosen_.clear();
      add_members(group);
      keep_most_merit(chosen_, std::min(routing_.group_leaders, count_of(chosen_)), merits_);
      float total = 0;
      for (const int leader : chosen_) total += merits_[leader];
      group_merits_.push_back(comparable(total));
    }
    keep_most_merit(groups_, routing_.kept_groups, group_merits_);
  }

  void add_members(int group) {
    const int size = count_of(scores_) / routing_.groups;
    chosen_.resize(chosen_.size() + size);
    std::iota(chosen_.end() - size, chosen_.end(), group * size);
  }

  const Kernels& kernels_;
  const Router& router_;
  const Routing& routing_;
  std::vector<float> scores_;
  std::vector<float> merits_;  // the scores with their bias
  std::vector<float> group_merits_;
  std::vector<int> groups_;
  std::vector<int> chosen_;
};

}  // namespace

void run_routing(Machine& machine, const Step& step, const Router& router, Rows rows, Tensor logits,
                 const Choices& choices) {
  const Routing& routing = router.routing;
  ESTAFET_CHECK(logits.columns % routing.groups == 0 && routing.kept_groups <= routing.groups);
  ESTAFET_CHECK(routing.chosen <= logits.columns / routing.groups * routing.kept_groups);
  ESTAFET_CHECK(logits.rows == (rows == Rows::kAll ? count_of(step.tokens) : count_of(step.output_rows)));
  for (const Tensor& part : {choices.experts, choices.weights}) {
    ESTAFET_CHECK(part.rows == logits.rows && part.columns == routing.chosen);
  }
  ESTAFET_CHECK(choices.experts.dtype == DType::kInt32);
  const EvenSplit tasks(logits.rows, ceil_div(kScoresPerTask, logits.columns));
  machine.pool.run(tasks.count(), [&](int task, int /*thread*/) {
    ExpertChooser chooser(machine.kernels(), router, logits.columns);
    for (int row = tasks[task].begin; row < tasks[task].end; ++row) {
      chooser.route(logits.row(row), step.tokens[rows == Rows::kAll ? row : step.output_rows[row]],
                    choices.experts.row<int32_t>(row), choices.weights.row(row));
    }
  });
}

}  // namespace estafet::cpu
