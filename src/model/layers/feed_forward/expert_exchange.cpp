#include "model/layers/feed_forward/expert_exchange.h"

#include <numeric>
#include <span>

#include "backend/collective_ops.h"

namespace estafet {
namespace {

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

}  // namespace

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

}  // namespace estafet
