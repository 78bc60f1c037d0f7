#include "cuda/collectives.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "cuda/kernels/pick_rows.h"

namespace estafet::cuda {
namespace {

int64_t piece_bytes_of(Tensor tensor) { return round_up<int64_t>(tensor.packed_bytes(), kCopyBytes); }

std::vector<int64_t> scaled_edges(std::span<const int64_t> edges, int64_t factor) {
  std::vector<int64_t> scaled(edges.begin(), edges.end());
  for (int64_t& edge : scaled) edge *= factor;
  return scaled;
}

}  // namespace

void DeviceCollectives::connect(Collective& group, const Pipe* pipe) {
  ways_[&group] = connect_nccl(queue_.device(), group, options_.nccl, options_.graphs && pipe == nullptr);
  if (pipe != nullptr) pairs_[pipe] = &group;
}

void DeviceCollectives::all_gather(Collective& group, std::span<const Tensor> shares) {
  const int64_t piece_bytes = piece_bytes_of(std::ranges::max(shares, {}, piece_bytes_of));
  if (piece_bytes == 0) return;
  const Global<std::byte> pieces = gather_pieces(group, shares[group.rank()], piece_bytes);
  std::vector<DeviceRun> runs;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (rank != group.rank()) runs.push_back(run_that_unpacks(pieces + rank * piece_bytes, shares[rank]));
  }
  queue_.copy_steadily(runs);
}

// Only the device knows the tokens, so every rank sends all of its rows.
void DeviceCollectives::gather_embeddings(Collective& group, std::span<const int> id_ends, Tensor whole) {
  if (whole.packed_bytes() == 0) return;
  const Global<std::byte> pieces = gather_pieces(group, whole, piece_bytes_of(whole));
  queue_.launch(kPickRows, whole.rows, 0,
                PickRowsArguments{.gathered = {pieces, whole.columns, matrix_of(whole).is_bfloat16},
                                  .output = matrix_of(whole),
                                  .ids = plan_.tokens(),
                                  .last_samples = sampler_.last_samples(),
                                  .id_ends = queue_.upload(id_ends, CommandQueue::Upload::kSteady),
                                  .rank_bytes = piece_bytes_of(whole),
                                  .ranks = group.size(),
                                  .columns = whole.columns});
}

void DeviceCollectives::all_to_all(Collective& group, Tensor sent, std::span<const int64_t> sent_edges, Tensor received,
                                   std::span<const int64_t> received_edges) {
  const int64_t middle = piece_bytes_of(sent);
  const Global<std::byte> memory = packed(middle + piece_bytes_of(received));
  const std::vector<int64_t> outgoing = scaled_edges(sent_edges, sent.row_bytes());
  const std::vector<int64_t> incoming = scaled_edges(received_edges, received.row_bytes());
  if (sent.packed_bytes() > 0) queue_.copy_steadily(std::array{run_that_packs(sent, memory)});
  if (const Nccl* nccl = ways_[&group].nccl.get()) {
    nccl->all_to_all(queue_.stream(), {memory, outgoing}, {memory + middle, incoming});
  } else {
    const std::span<std::byte> host = to_host(0, sent.packed_bytes());
    group.all_to_all(host.first(middle), outgoing, host.subspan(middle), incoming);
    from_host(middle, middle + received.packed_bytes());
  }
  if (received.packed_bytes() > 0) queue_.copy_steadily(std::array{run_that_unpacks(memory + middle, received)});
}

void DeviceCollectives::send(Pipe& pipe, Tensor values) {
  all_to_all(*pairs_.at(&pipe), values, std::array<int64_t, 3>{0, 0, values.rows}, {}, std::array<int64_t, 3>{});
}

void DeviceCollectives::receive(Pipe& pipe, Tensor values) {
  all_to_all(*pairs_.at(&pipe), {}, std::array<int64_t, 3>{}, values,
             std::array<int64_t, 3>{0, values.rows, values.rows});
}

Global<std::byte> DeviceCollectives::packed(int64_t bytes) {
  // Room to spare, since the graphs hold this address.
  constexpr int64_t kLeastBytes = int64_t{1} << 20U;
  heads_.launch();
  queue_.reserve(packed_, std::max(bytes, kLeastBytes));
  return packed_.as<std::byte>();
}

Global<std::byte> DeviceCollectives::gather_pieces(Collective& group, Tensor own, int64_t piece_bytes) {
  const Global<std::byte> pieces = packed(group.size() * piece_bytes);
  const int64_t begin = group.rank() * piece_bytes;
  queue_.copy_steadily(std::array{run_that_packs(own, pieces + begin)});
  if (const CheckedNccl& way = ways_[&group]; way.nccl) {
    if (!way.in_graphs) queue_.expect_repeats(false);
    queue_.launch_with(group, way.nccl->all_gather(pieces, piece_bytes));
    return pieces;
  }
  std::vector<int64_t> edges(group.size() + 1);
  for (int rank = 0; rank <= group.size(); ++rank) edges[rank] = rank * piece_bytes;
  group.all_gather(to_host(begin, begin + piece_bytes).first(edges.back()), edges);
  from_host(0, edges.back());
  return pieces;
}

std::span<std::byte> DeviceCollectives::to_host(int64_t begin, int64_t end) {
  if (pinned_.size() < packed_.size()) {
    queue_.step().retired.push_back(std::exchange(pinned_, {queue_.device(), MemoryKind::kPinned, packed_.size()}));
  }
  if (begin < end) queue_.stream().copy(pinned_.data() + begin, packed_.data() + begin, end - begin);
  queue_.mark()->wait();
  return {pinned_.data(), pinned_.size()};
}

void DeviceCollectives::from_host(int64_t begin, int64_t end) {
  if (begin < end) queue_.stream().copy(packed_.data() + begin, pinned_.data() + begin, end - begin);
}

}  // namespace estafet::cuda
