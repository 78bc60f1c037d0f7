#include "model/layers/feed_forward/expert_set.h"

#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "backend/collective_ops.h"
#include "base/error.h"
#include "model/layers/pass.h"
#include "model/loading/sources.h"

namespace estafet {
namespace {

// Takes one layer's grouped rows to the ranks that hold their experts, and the results back. Every rank of the expert
// group makes the same calls.
class ExpertExchange {
 public:
  // `chosen` has the experts of this rank's tokens.
  ExpertExchange(Pass& pass, Tensor chosen, int experts);

  // Returns the visitors: the rows that any rank, this one included, has for this rank's experts.
  Tensor send(Tensor grouped);
  // One column, which counts from this rank's first expert.
  Tensor experts_of_visitors();
  void send_back(Tensor visitors, Tensor grouped);

 private:
  Pass& pass_;
  std::vector<int64_t> own_edges_{0};  // in rows, between the ranks
  std::vector<int64_t> visitor_edges_{0};
  std::vector<int32_t> visitor_experts_;
};

// Piece r of `sent` goes to rank r, and piece r of `received` comes from it.
void trade_counts(Collective& group, std::span<const int32_t> sent, std::vector<int64_t> sent_edges,
                  std::span<int32_t> received, std::vector<int64_t> received_edges) {
  for (int64_t& edge : sent_edges) edge *= sizeof(int32_t);
  for (int64_t& edge : received_edges) edge *= sizeof(int32_t);
  group.all_to_all(std::as_bytes(sent), sent_edges, std::as_writable_bytes(received), received_edges);
}

std::vector<int32_t> rows_of_each_expert(Backend& backend, Tensor chosen, int experts) {
  std::vector<int32_t> numbers(int64_t{chosen.rows} * chosen.columns);
  backend.download(chosen, numbers.data());
  std::vector<int32_t> counts(experts);
  for (const int32_t expert : numbers) ++counts[expert];
  return counts;
}

ExpertExchange::ExpertExchange(Pass& pass, Tensor chosen, int experts) : pass_(pass) {
  const Place place = pass.sharding().expert;
  const int held = place.share_of(experts).size();
  const std::vector<int32_t> counts = rows_of_each_expert(pass.backend(), chosen, experts);
  std::vector<int64_t> count_edges{0};
  std::vector<int64_t> visitor_count_edges{0};
  for (int rank = 0; rank < place.count; ++rank) {
    const Range theirs = Place{rank, place.count}.share_of(experts);
    count_edges.push_back(theirs.end);
    visitor_count_edges.push_back(visitor_count_edges.back() + held);
    own_edges_.push_back(
        std::accumulate(counts.begin() + theirs.begin, counts.begin() + theirs.end, own_edges_.back()));
  }

  std::vector<int32_t> visitor_counts(visitor_count_edges.back());
  trade_counts(*pass.peers().expert, counts, count_edges, visitor_counts, visitor_count_edges);
  for (int rank = 0; rank < place.count; ++rank) {
    for (int expert = 0; expert < held; ++expert) {
      visitor_experts_.insert(visitor_experts_.end(), visitor_counts[rank * held + expert], expert);
    }
    visitor_edges_.push_back(std::ssize(visitor_experts_));
  }
}

Tensor ExpertExchange::send(Tensor grouped) {
  const Tensor visitors = pass_.buffer(count_of(visitor_experts_), grouped.columns);
  pass_.backend().collectives().all_to_all(*pass_.peers().expert, grouped, own_edges_, visitors, visitor_edges_);
  return visitors;
}

Tensor ExpertExchange::experts_of_visitors() {
  const Tensor experts = pass_.buffer(count_of(visitor_experts_), 1, DType::kInt32);
  pass_.backend().upload(visitor_experts_.data(), experts);
  return experts;
}

void ExpertExchange::send_back(Tensor visitors, Tensor grouped) {
  pass_.backend().collectives().all_to_all(*pass_.peers().expert, visitors, visitor_edges_, grouped, own_edges_);
}

LinearSource held_share(LinearSource source, Range outputs, ExpertRole role) {
  source.expert = role;
  for (TensorSource& weights : source.weights) weights = slice_rows(weights, outputs);
  for (TensorSource& biases : source.biases) biases = join_columns(biases, {outputs});
  return source;
}

}  // namespace

ExpertSet::ExpertSet(const Loader& loader, const MixtureSpec& spec, const MixtureTensors& tensors)
    : experts_(spec.experts), expert_size_(spec.expert_size), weighs_inputs_(spec.weighs_inputs) {
  const Place place = loader.sharding().expert;
  if (place.count > experts_) fail(ErrorKind::kInvalid, "{} ranks are more than the {} experts", place.count, experts_);
  const auto held_rows = [&](const char* name, int outputs) {
    return place.count > 1 ? Range{0, outputs} : loader.own_rows(name, outputs).rows.front();
  };
  const Range inner = held_rows("experts.up_proj", expert_size_);
  const Range outer = held_rows("experts.down_proj", spec.routed_width());
  const Range held = place.share_of(experts_);
  const Loader routed = loader.used_by(static_cast<double>(spec.routing.chosen) / experts_);
  const int64_t matrices = spec.activation == Activation::kNone ? 3 : 2;
  const int64_t expert_weights = matrices * expert_size_ * spec.routed_width();
  loader.cost().expert_parameters += experts_ * expert_weights;
  loader.cost().routed_weights += static_cast<double>(spec.routing.chosen * expert_weights);
  const ExpertRole role{loader.cost().mixtures++, spec.routing.chosen};
  for (int expert = 0; expert < experts_; ++expert) {
    const ExpertSources sources = tensors.expert(expert);
    const bool own = expert >= held.begin && expert < held.end;
    const Loader at = own ? routed : routed.surveying();
    auto first = at.linear(held_share(sources.inner, inner, role));
    auto second = at.linear(held_share(sources.down, outer, role));
    if (!own) continue;
    inner_.push_back(std::move(first));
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
  const Tensor gated = pass.product_input(input.rows * choices.experts.columns, expert_size_);
  const Tensor results = pass.buffer(gated.rows, own.columns);
  if (weighs_inputs_) {
    const Tensor weighted = pass.buffer(gated.rows, input.columns);
    ops.spread(*grouping, input, choices.weights, weighted);
    ops.multiply_grouped(*grouping, inner_, weighted, pass.ranks().own_columns(gated));
  } else {
    ops.multiply_tokens(*grouping, inner_, input, pass.ranks().own_columns(gated));
  }
  pass.ranks().gather_columns(gated);
  ops.multiply_grouped(*grouping, down_, gated, results);
  ops.combine(*grouping, results, result_weights(choices.weights), own, output.accumulate);
  pass.ranks().gather_columns(output.values);
}

// Tensor ranks have the same tokens, so each owns a share of them.
void ExpertSet::run_spread(Pass& pass, Tensor input, const Choices& choices, BlockOutput output) const {
  ExpertOps& ops = pass.backend().experts();
  const Tensor experts = pass.ranks().own_rows(choices.experts);
  const std::unique_ptr<Grouping> grouping = ops.group(experts, experts_);
  const Tensor grouped = pass.buffer(experts.rows * experts.columns, input.columns);
  const Tensor weights = pass.ranks().own_rows(choices.weights);
  ops.spread(*grouping, pass.ranks().own_rows(input), input_weights(weights), grouped);

  ExpertExchange exchange(pass, experts, experts_);
  const Tensor visitors = exchange.send(grouped);
  apply_held(pass, exchange.experts_of_visitors(), visitors);
  exchange.send_back(visitors, grouped);

  ops.combine(*grouping, grouped, result_weights(weights), pass.ranks().own_rows(output.values), output.accumulate);
  pass.ranks().gather_rows(output.values);
}

void ExpertSet::apply_held(Pass& pass, Tensor experts, Tensor rows) const {
  ExpertOps& ops = pass.backend().experts();
  const std::unique_ptr<Grouping> grouping = ops.group(experts, count_of(down_));
  const Tensor gated = pass.product_input(rows.rows, expert_size_);
  const Tensor results = pass.buffer(rows.rows, rows.columns);
  ops.multiply_tokens(*grouping, inner_, rows, gated);
  ops.multiply_grouped(*grouping, down_, gated, results);
  ops.combine(*grouping, results, /*weights=*/std::nullopt, rows, /*accumulate=*/false);
}

std::optional<Tensor> ExpertSet::input_weights(Tensor weights) const {
  return weighs_inputs_ ? std::optional(weights) : std::nullopt;
}

std::optional<Tensor> ExpertSet::result_weights(Tensor weights) const {
  return weighs_inputs_ ? std::nullopt : std::optional(weights);
}

}  // namespace estafet
