#include "backend/cpu/expert/grouped_product.h"

#include <algorithm>
#include <vector>

#include "backend/cpu/linear/linear.h"
#include "backend/cpu/linear/product.h"
#include "base/error.h"

namespace estafet::cpu {
namespace {

// Experts run in waves whose packed rows take about this much, so that the rows are still in a cache when they are
// read.
constexpr int64_t kWaveBytes = int64_t{4} << 20U;
// Less is packed sooner than other threads could start on it.
constexpr int64_t kSharedPackingBytes = int64_t{64} * 1024;

struct ExpertWork {
  const PackedMatrix* weights;
  Range rows;
  int64_t packed_offset;
};

// Numbers the pieces of several products in turn.
class PieceIndex {
 public:
  void add_product(int pieces) { edges_.push_back(count() + pieces); }
  int count() const { return edges_.back(); }
  int product_of(int piece) const {
    return static_cast<int>(std::ranges::upper_bound(edges_, piece) - edges_.begin()) - 1;
  }
  int first_of(int product) const { return edges_[product]; }

 private:
  std::vector<int> edges_{0};
};

void run_expert_wave(Machine& machine, std::span<const ExpertWork> wave, std::span<std::byte> packed, Tensor input,
                     const int* input_rows, Tensor output) {
  std::vector<LinearProduct> products;
  products.reserve(wave.size());
  PieceIndex tiles;
  PieceIndex tasks;
  for (const auto& [weights, rows, packed_offset] : wave) {
    const LinearProduct& product = products.emplace_back(machine, *weights, packed.data() + packed_offset,
                                                         output.slice_rows(rows.begin, rows.size()), false);
    tiles.add_product(product.tiles());
    tasks.add_product(product.tasks());
  }
  const EvenSplit packing(tiles.count(), std::ssize(packed) < kSharedPackingBytes ? tiles.count() : 1);
  machine.pool.run(packing.count(), [&](int task, int /*thread*/) {
    for (int tile = packing[task].begin; tile < packing[task].end; ++tile) {
      const int index = tiles.product_of(tile);
      const Range rows = wave[index].rows;
      products[index].pack_tile(tile - tiles.first_of(index),
                                input_rows != nullptr ? input : input.slice_rows(rows.begin, rows.size()), nullptr,
                                input_rows != nullptr ? input_rows + rows.begin : nullptr);
    }
  });
  machine.pool.run(tasks.count(), [&](int task, int /*thread*/) {
    const int index = tasks.product_of(task);
    products[index].run_task(task - tasks.first_of(index));
  });
}

}  // namespace

void run_grouped_product(Machine& machine, Scratch& scratch, const HostGrouping& grouping, ExpertBank bank,
                         Tensor input, const int* input_rows, Tensor output) {
  ESTAFET_CHECK(count_of(bank) + 1 == count_of(grouping.edges) && output.rows == count_of(grouping.rows));
  std::vector<ExpertWork> wave;
  int64_t bytes = 0;
  const auto run_wave = [&] {
    run_expert_wave(machine, wave, std::span(scratch.reserve<std::byte>(bytes), bytes), input, input_rows, output);
    wave.clear();
    bytes = 0;
  };
  for (int expert = 0; expert < count_of(bank); ++expert) {
    const Range rows = grouping.rows_of(expert);
    if (rows.empty()) continue;
    const auto& linear = static_cast<const PackedLinear&>(*bank[expert]);
    if (linear.late_gating) {
      run_linear(machine, scratch, linear, nullptr,
                 input_rows != nullptr ? input : input.slice_rows(rows.begin, rows.size()),
                 output.slice_rows(rows.begin, rows.size()), /*accumulate=*/false,
                 input_rows != nullptr ? input_rows + rows.begin : nullptr);
      continue;
    }
    const std::vector<PackedMatrix>& parts = linear.parts;
    ESTAFET_CHECK(parts.size() == 1 && parts[0].inputs == input.columns && parts[0].outputs == output.columns);
    wave.push_back({parts.data(), rows, bytes});
    bytes += LinearProduct::packed_bytes(machine, parts[0], rows.size());
    if (bytes >= kWaveBytes) run_wave();
  }
  if (!wave.empty()) run_wave();
}

}  // namespace estafet::cpu
