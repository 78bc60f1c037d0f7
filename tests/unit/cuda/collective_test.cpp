#include <set>
#include <thread>

#include "../../probes/model/thread_ranks.h"
#include "cuda/fixture.h"

namespace estafet::cuda {
namespace {

constexpr int kRanks = 2;
constexpr int kColumns = 7;

// Each operation once, with shares of unequal sizes. The step's first token is a placeholder.
std::vector<float> exchange_step(Backend& backend, Collective& group, int step) {
  const int rank = group.rank();
  CollectiveOps& collectives = backend.collectives();
  const auto table = backend.load_linear({.weights = {random_source(5, kColumns, 9 + rank)}});
  const Tensor columns = filled(backend, 0, 3, random_values(3 * kColumns, 10 * step + rank));
  const Tensor embedded = backend.buffer(1, 3, kColumns, DType::kFloat32);
  const Tensor received = backend.buffer(2, rank == 0 ? 1 : 5, kColumns, DType::kFloat32);
  const Batch batch{.tokens = {step == 0 ? 4 : placeholder_for(0), 5, 0}, .entries = {{.count = 3}}};
  backend.plan(batch);
  backend.embed(*table, {5 * rank, 5 * rank + 5}, embedded);
  collectives.gather_embeddings(group, std::array{5, 10}, embedded);
  collectives.all_gather(group, std::array{columns.slice_columns(0, 3), columns.slice_columns(3, 4)});
  using Edges = std::array<int64_t, 3>;
  collectives.all_to_all(group, columns, rank == 0 ? Edges{0, 0, 3} : Edges{0, 1, 3}, received,
                         rank == 0 ? Edges{0, 0, 1} : Edges{0, 3, 5});
  std::vector<float> results;
  for (const Tensor tensor : {embedded, columns, received}) {
    std::ranges::copy(values_of(backend, tensor), std::back_inserter(results));
  }
  const SamplingParams greedy{.temperature = 0};
  backend.sample(columns.slice_rows(0, 1), std::array{SampleRow{.params = &greedy}});
  backend.finish_step()->wait();
  return results;
}

template <typename Make>
std::array<std::vector<float>, kRanks> run_on_ranks(const Make& make_backend) {
  ThreadGroup ranks(kRanks);
  std::array<std::vector<float>, kRanks> results;
  std::array<std::jthread, kRanks> threads;
  for (int rank = 0; rank < kRanks; ++rank) {
    threads.at(rank) = std::jthread([&, rank] {
      ThreadGroup::Member group(ranks, rank);
      const std::unique_ptr<Backend> backend = make_backend(rank);
      backend->collectives().connect(group, nullptr);
      for (int step = 0; step < 4; ++step) {
        std::ranges::copy(exchange_step(*backend, group, step), std::back_inserter(results.at(rank)));
      }
    });
  }
  for (std::jthread& thread : threads) thread.join();
  return results;
}

TEST(GpuCollectives, MoveTheCpusBitsWhenRanksShareAGpu) {
  EXPECT_EQ(run_on_ranks([](int /*rank*/) { return std::make_unique<GpuBackend>(CudaOptions{}); }),
            run_on_ranks([](int /*rank*/) { return reference_backend(); }));
}

TEST(GpuCollectives, MoveTheCpusBitsBetweenGpus) {
  if (cuda_device_count() < kRanks) GTEST_SKIP() << "it needs two GPUs";
  const auto make = [](int rank) { return std::make_unique<GpuBackend>(CudaOptions{.device = rank}); };
  EXPECT_EQ(run_on_ranks(make), run_on_ranks([](int /*rank*/) { return reference_backend(); }));
}

// All that one GPU can show of the library.
TEST(GpuCollectives, NcclPassesItsTrialWithOneRank) {
  const std::shared_ptr<Device> device = open_gpu(0);
  try {
    const Nccl library(*device);
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  ThreadGroup ranks(1);
  ThreadGroup::Member group(ranks, 0);
  const CheckedNccl checked = connect_nccl(device, group, /*wanted=*/true, /*graphs=*/true);
  EXPECT_TRUE(checked.nccl && checked.in_graphs);
}

TEST(GpuParcels, TheChecksumNoticesEveryChangeWithinItsBytesAndNoOther) {
  GpuBackend gpu({});
  const std::vector<Part> parts = gpu.cache_parts({.heads = 1, .kv_heads = 1, .head_size = 16});
  ParcelBuffers& buffers = *gpu.allocate_cache(whole_shares(parts), {.pages = 1}).parcel_buffers();
  constexpr int kSize = 20003;
  const auto checksum_of = [&](std::vector<std::byte> bytes, int changed) {
    std::swap(bytes[0], bytes[changed]);
    buffers.fill(1, bytes);
    return buffers.checksum(1, kSize);
  };
  std::vector<std::byte> bytes(kSize + 5);
  const uint64_t of_zeros = checksum_of(bytes, 0);
  bytes[0] = std::byte{0x80};
  std::set<uint64_t> seen{of_zeros};
  for (const int place : {0, 1, 8, 1024, 16384, kSize - 1}) EXPECT_TRUE(seen.insert(checksum_of(bytes, place)).second);
  EXPECT_EQ(checksum_of(bytes, kSize), of_zeros);
}

}  // namespace
}  // namespace estafet::cuda
