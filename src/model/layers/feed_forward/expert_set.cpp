#include "model/layers/feed_forward/expert_set.h"

#include <utility>

#include "base/error.h"
#include "model/layers/feed_forward/expert_exchange.h"
#include "model/loading/sources.h"

namespace estafet {

ExpertSet::ExpertSet(const Loader& loader, const MixtureSpec& spec, const MixtureTensors& tensors)
    : experts_(spec.experts), expert_size_(spec.expert_size) {
  loader.require(&Capabilities::experts, "experts");
  const Place place = loader.sharding().expert;
  if (place.count > experts_) fail(ErrorKind::kInvalid, "{} ranks are more than the {} experts", place.count, experts_);
  const auto held_rows = [&](const char* name, int outputs) {
    return place.count > 1 ? Range{0, outputs} : loader.own_rows(name, outputs).rows.front();
  };
  const Range inner = held_rows("experts.up_proj", expert_size_);
  const Range outer = held_rows("experts.down_proj", spec.hidden_size);
  const Range held = place.share_of(experts_);
  const Loader routed = loader.used_by(static_cast<double>(spec.routing.chosen) / experts_);
  loader.cost().expert_parameters += int64_t{3} * experts_ * expert_size_ * spec.hidden_size;
  loader.cost().routed_weights += 3.0 * spec.routing.chosen * expert_size_ * spec.hidden_size;
  for (int expert = 0; expert < experts_; ++expert) {
    const auto [gate, up, down] = tensors.expert(expert);
    const bool own = expert >= held.begin && expert < held.end;
    const Loader at = own ? routed : routed.surveying();
    auto first =
        at.linear({.weights = {slice_rows(gate, inner), slice_rows(up, inner)}, .gated = true, .gating = spec.gating});
    auto second = at.linear({.weights = {slice_rows(down, outer)}});
    if (!own) continue;
    gate_and_up_.push_back(std::move(first));
    down_.push_back(std::move(second));
  }
}

void ExpertSet::run(Pass& pass, Tensor input, const Choices& choices, BlockOutput output) const {
  pass.sharding().expert.count > 1 ? run_spread(pass, input, choices, output)
                                   : run_divided(pass, input, choices, output);
}

void ExpertSet::run_divided(Pass& pass, Tensor input, const Choices& choices, BlockOutput output) const {
  ExpertOps& ops = pass.backend().experts();
  const std::unique_ptr<Grouping> grouping = ops.group(choices.experts, experts_);
  const Tensor own = pass.ranks().own_columns(output.values);
  const Tensor gated = pass.buffer(input.rows * choices.experts.columns, expert_size_);
  const Tensor results = pass.buffer(gated.rows, own.columns);
  ops.multiply_tokens(*grouping, gate_and_up_, input, pass.ranks().own_columns(gated));
  pass.ranks().gather_columns(gated);
  ops.multiply_grouped(*grouping, down_, gated, results);
  ops.combine(*grouping, results, choices.weights, own, output.accumulate);
  pass.ranks().gather_columns(output.values);
}

// Tensor ranks have the same tokens, so each owns a share of them.
void ExpertSet::run_spread(Pass& pass, Tensor input, const Choices& choices, BlockOutput output) const {
  ExpertOps& ops = pass.backend().experts();
  const Tensor experts = pass.ranks().own_rows(choices.experts);
  const std::unique_ptr<Grouping> grouping = ops.group(experts, experts_);
  const Tensor grouped = pass.buffer(experts.rows * experts.columns, input.columns);
  ops.spread(*grouping, pass.ranks().own_rows(input), grouped);

  ExpertExchange exchange(pass, experts, experts_);
  const Tensor visitors = exchange.send(grouped);
  apply_held(pass, exchange.experts_of_visitors(), visitors);
  exchange.send_back(visitors, grouped);

  ops.combine(*grouping, grouped, pass.ranks().own_rows(choices.weights), pass.ranks().own_rows(output.values),
              output.accumulate);
  pass.ranks().gather_rows(output.values);
}

void ExpertSet::apply_held(Pass& pass, Tensor experts, Tensor rows) const {
  ExpertOps& ops = pass.backend().experts();
  const std::unique_ptr<Grouping> grouping = ops.group(experts, count_of(down_));
  const Tensor gated = pass.buffer(rows.rows, expert_size_);
  const Tensor results = pass.buffer(rows.rows, rows.columns);
  const Tensor ones = pass.buffer(rows.rows, 1);
  pass.backend().upload(std::vector<float>(rows.rows, 1).data(), ones);
  ops.multiply_tokens(*grouping, gate_and_up_, rows, gated);
  ops.multiply_grouped(*grouping, down_, gated, results);
  ops.combine(*grouping, results, ones, rows, /*accumulate=*/false);
}

}  // namespace estafet
