#include "backend/collective_ops.h"

#include <algorithm>
#include <vector>

#include "backend/cpu/context.h"

namespace estafet::cpu {
namespace {

std::vector<int64_t> in_bytes(std::span<const int64_t> row_edges, Tensor tensor) {
  std::vector<int64_t> edges(row_edges.begin(), row_edges.end());
  for (int64_t& edge : edges) edge *= tensor.row_bytes();
  return edges;
}

// A group moves plain bytes, so tensors are packed on their way out and padded again on their way in.
class CpuCollectives final : public CollectiveOps {
 public:
  CpuCollectives(Backend& backend, const Step& step) : backend_(backend), step_(step) {}

  void all_gather(Collective& group, std::span<const Tensor> shares) override {
    std::vector<int64_t> edges{0};
    for (const Tensor& share : shares) edges.push_back(edges.back() + share.packed_bytes());
    const std::span<std::byte> host = host_memory(edges.back());
    backend_.download(shares[group.rank()], host.data() + edges[group.rank()]);
    group.all_gather(host, edges);
    for (int other = 0; other < count_of(shares); ++other) {
      if (other != group.rank()) backend_.upload(host.data() + edges[other], shares[other]);
    }
  }

  void gather_embeddings(Collective& group, std::span<const int> id_ends, Tensor whole) override {
    std::vector<int> holders;
    holders.reserve(whole.rows);
    for (const TokenId token : step_.tokens) {
      holders.push_back(static_cast<int>(std::ranges::upper_bound(id_ends, token) - id_ends.begin()));
    }
    std::vector<int64_t> edges{0};
    for (int rank = 0; rank < group.size(); ++rank) {
      edges.push_back(edges.back() + std::ranges::count(holders, rank) * whole.row_bytes());
    }
    const std::span<std::byte> host = host_memory(edges.back());
    const auto for_each_row = [&](const auto& copy) {
      std::vector<int64_t> next = edges;
      for (int row = 0; row < whole.rows; ++row) {
        copy(holders[row] == group.rank(), whole.slice_rows(row, 1), host.data() + next[holders[row]]);
        next[holders[row]] += whole.row_bytes();
      }
    };
    for_each_row([&](bool own, Tensor row, std::byte* bytes) {
      if (own) backend_.download(row, bytes);
    });
    group.all_gather(host, edges);
    for_each_row([&](bool own, Tensor row, const std::byte* bytes) {
      if (!own) backend_.upload(bytes, row);
    });
  }

  void all_to_all(Collective& group, Tensor sent, std::span<const int64_t> sent_edges, Tensor received,
                  std::span<const int64_t> received_edges) override {
    const std::span<std::byte> host = host_memory(sent.packed_bytes() + received.packed_bytes());
    const std::span<std::byte> incoming = host.subspan(sent.packed_bytes());
    backend_.download(sent, host.data());
    group.all_to_all(host.first(sent.packed_bytes()), in_bytes(sent_edges, sent), incoming,
                     in_bytes(received_edges, received));
    backend_.upload(incoming.data(), received);
  }

  void send(Pipe& pipe, Tensor values) override {
    const std::span<std::byte> host = host_memory(values.packed_bytes());
    backend_.download(values, host.data());
    pipe.send(host);
  }

  void receive(Pipe& pipe, Tensor values) override {
    const std::span<std::byte> host = host_memory(values.packed_bytes());
    pipe.receive(host);
    backend_.upload(host.data(), values);
  }

 private:
  std::span<std::byte> host_memory(int64_t bytes) {
    host_.resize(std::max<size_t>(host_.size(), bytes));
    return std::span(host_).first(bytes);
  }

  Backend& backend_;
  const Step& step_;
  std::vector<std::byte> host_;
};

}  // namespace

std::unique_ptr<CollectiveOps> make_collective_ops(Backend& backend, const Context& context) {
  return std::make_unique<CpuCollectives>(backend, context.step);
}

}  // namespace estafet::cpu
