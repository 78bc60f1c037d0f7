#include "backend/cpu/linear/linear.h"

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "backend/cpu/linear/product.h"
#include "base/error.h"

namespace estafet::cpu {
namespace {

// Parts share their loops if each would leave threads without a task, and their packed rows fit a cache together.
constexpr int kFewPairsPerThread = 8;
constexpr int kMaxRowsOfSharedLoops = 48;

ThreadPool::Sweep sweep_of(const PackedMatrix& matrix) {
  return {matrix.pair(0), matrix.pairs(), static_cast<int>(matrix.pair_bytes())};
}

// Runs body(product, piece) for the pieces of several products in one loop. They are interleaved, since those of one
// product may take longer than another's.
template <typename Body>
void run_interleaved(ThreadPool& pool, std::span<const LinearProduct> products, int (LinearProduct::*pieces)() const,
                     const Body& body) {
  int all = 0;
  for (const LinearProduct& product : products) all += (product.*pieces)();
  pool.run(all, [&](int index, int /*thread*/) {
    // The last product's pieces are spread evenly over all indices, and the other products share those left over.
    int64_t rest = all;
    for (size_t last = products.size() - 1;; --last) {
      const int64_t own = (products[last].*pieces)();
      const auto before = static_cast<int>(index * own / rest);
      if ((index + 1) * own / rest > before) return body(products[last], before);
      index -= before;
      rest -= own;
    }
  });
}

// One call of run_linear().
struct LinearCall {
  Machine& machine;
  const NormWeights* norm;
  Tensor input;
  const int* input_rows;
  ThreadPool::Sweep next;
  const float* const* addends;

  void run_apart(Scratch& scratch, std::span<const PackedMatrix> parts, Tensor output, bool accumulate) const {
    int done = 0;
    for (const PackedMatrix& part : parts) {
      auto* packed = scratch.reserve<std::byte>(LinearProduct::packed_bytes(machine, part, output.rows));
      const LinearProduct product(machine, part, packed, output.slice_columns(done, part.outputs), accumulate,
                                  {addends, done});
      machine.pool.run(product.tiles(),
                       [&](int tile, int /*thread*/) { product.pack_tile(tile, input, norm, input_rows); });
      machine.pool.expect(&part == &parts.back() ? next : sweep_of(*(&part + 1)));
      machine.pool.run(product.tasks(), [&](int task, int /*thread*/) { product.run_task(task); });
      done += part.outputs;
    }
  }

  void run_together(Scratch& scratch, std::span<const PackedMatrix> parts, Tensor output, bool accumulate) const {
    int64_t bytes = 0;
    for (const PackedMatrix& part : parts) bytes += LinearProduct::packed_bytes(machine, part, output.rows);
    auto* packed = scratch.reserve<std::byte>(bytes);
    std::vector<LinearProduct> products;
    products.reserve(parts.size());
    int done = 0;
    for (const PackedMatrix& part : parts) {
      products.emplace_back(machine, part, packed, output.slice_columns(done, part.outputs), accumulate,
                            Addends{addends, done});
      packed += LinearProduct::packed_bytes(machine, part, output.rows);
      done += part.outputs;
    }
    run_interleaved(machine.pool, products, &LinearProduct::tiles,
                    [&](const LinearProduct& product, int tile) { product.pack_tile(tile, input, norm, input_rows); });
    machine.pool.expect(next);
    run_interleaved(machine.pool, products, &LinearProduct::tasks,
                    [](const LinearProduct& product, int task) { product.run_task(task); });
  }

  void run(Scratch& scratch, std::span<const PackedMatrix> parts, Tensor output, bool accumulate) const {
    int pairs = 0;
    for (const PackedMatrix& part : parts) {
      ESTAFET_CHECK(input.columns == part.inputs);
      pairs += part.pairs();
    }
    if (parts.size() > 1 && output.rows <= kMaxRowsOfSharedLoops && pairs < kFewPairsPerThread * machine.pool.size()) {
      run_together(scratch, parts, output, accumulate);
    } else {
      run_apart(scratch, parts, output, accumulate);
    }
  }
};

// `parts` has the gates, then the up parts.
void join_gated_parts(Machine& machine, const Gating& gating, Tensor parts, Tensor output, bool accumulate) {
  machine.pool.run(output.rows, [&](int row, int /*thread*/) {
    for (int first = 0; first < output.columns; first += kPanelColumns) {
      const int columns = std::min(kPanelColumns, output.columns - first);
      alignas(kLineBytes) std::array<float, kTileColumns> sums{};
      std::copy_n(parts.row(row) + first, columns, sums.data());
      std::copy_n(parts.row(row) + output.columns + first, columns, sums.data() + kPanelColumns);
      machine.kernels().store_tile({.sums = sums.data(),
                                    .rows = 1,
                                    .gating = &gating,
                                    .accumulate = accumulate,
                                    .output = output.row(row) + first,
                                    .columns = columns});
    }
  });
}

}  // namespace

void run_linear(Machine& machine, Scratch& scratch, const PackedLinear& weights, const NormWeights* norm, Tensor input,
                Tensor output, bool accumulate, const int* input_rows, ThreadPool::Sweep next,
                const float* const* addends) {
  ESTAFET_CHECK((input_rows != nullptr || input.rows == output.rows) && output.columns == weights.outputs);
  ESTAFET_CHECK(norm == nullptr || count_of(norm->gains) == input.columns);
  const LinearCall call{machine, norm, input, input_rows, next, addends};
  if (!weights.late_gating) {
    call.run(scratch, weights.parts, output, accumulate);
    return;
  }
  const int columns = 2 * output.columns;
  std::vector<float> both(static_cast<size_t>(output.rows) * columns);
  const Tensor parts{both.data(), DType::kFloat32, output.rows, columns, columns};
  call.run(scratch, weights.parts, parts, /*accumulate=*/false);
  join_gated_parts(machine, *weights.late_gating, parts, output, accumulate);
}

ThreadPool::Sweep LinearOrder::advance(const PackedLinear& weights) {
  // Bounds the list for a caller that starts no steps.
  constexpr size_t kMaxProducts = 4096;
  if (position_ == kMaxProducts) return {};
  if (position_ == sweeps_.size()) sweeps_.emplace_back();
  sweeps_[position_++] = sweep_of(weights.parts.front());
  return sweeps_[position_ < sweeps_.size() ? position_ : 0];
}

}  // namespace estafet::cpu
