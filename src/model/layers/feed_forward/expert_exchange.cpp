#include "model/layers/feed_forward/expert_exchange.h"

#include <numeric>
#include <span>

namespace estafet {
namespace {

// The edges count pieces of `width` elements.
template <typename Element>
void trade(Collective& group, std::span<const Element> sent, std::vector<int64_t> sent_edges,
           std::span<Element> received, std::vector<int64_t> received_edges, int width) {
  const int64_t piece_bytes = width * int64_t{sizeof(Element)};
  for (int64_t& edge : sent_edges) edge *= piece_bytes;
  for (int64_t& edge : received_edges) edge *= piece_bytes;
  group.all_to_all(std::as_bytes(sent), sent_edges, std::as_writable_bytes(received), received_edges);
}

std::vector<int32_t> rows_of_each_expert(Backend& backend, Tensor chosen, int experts) {
  std::vector<float> numbers(int64_t{chosen.rows} * chosen.columns);
  backend.download(chosen, numbers.data());
  std::vector<int32_t> counts(experts);
  for (const float expert : numbers) ++counts[static_cast<int>(expert)];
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
  trade<int32_t>(*pass.peers().expert, counts, count_edges, visitor_counts, visitor_count_edges, 1);
  for (int rank = 0; rank < place.count; ++rank) {
    for (int expert = 0; expert < held; ++expert) {
      visitor_experts_.insert(visitor_experts_.end(), visitor_counts[rank * held + expert], static_cast<float>(expert));
    }
    visitor_edges_.push_back(std::ssize(visitor_experts_));
  }
}

Tensor ExpertExchange::send(Tensor grouped) {
  const Tensor visitors = pass_.buffer(count_of(visitor_experts_), grouped.columns);
  move_rows(grouped, own_edges_, visitors, visitor_edges_);
  return visitors;
}

Tensor ExpertExchange::experts_of_visitors() {
  const Tensor experts = pass_.buffer(count_of(visitor_experts_), 1);
  pass_.backend().upload(visitor_experts_.data(), experts);
  return experts;
}

void ExpertExchange::send_back(Tensor visitors, Tensor grouped) {
  move_rows(visitors, visitor_edges_, grouped, own_edges_);
}

void ExpertExchange::move_rows(Tensor from, const std::vector<int64_t>& from_edges, Tensor to,
                               const std::vector<int64_t>& to_edges) {
  const std::span<float> host = pass_.host_memory(int64_t{from.rows + to.rows} * from.columns);
  const std::span<float> sent = host.first(int64_t{from.rows} * from.columns);
  const std::span<float> received = host.subspan(sent.size());
  pass_.backend().download(from, sent.data());
  trade<float>(*pass_.peers().expert, sent, from_edges, received, to_edges, from.columns);
  pass_.backend().upload(received.data(), to);
}

}  // namespace estafet
