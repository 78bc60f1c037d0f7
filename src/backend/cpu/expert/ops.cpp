#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "backend/cpu/context.h"
#include "backend/cpu/expert/routing.h"
#include "backend/cpu/linear/linear.h"
#include "backend/cpu/linear/product.h"
#include "backend/cpu/machine/machine.h"
#include "backend/expert_ops.h"
#include "base/error.h"
#include "base/types.h"
#include "cache/part.h"

namespace estafet::cpu {
namespace {

struct HostGrouping final : Grouping {
  HostGrouping(Tensor experts, int count);

  Range rows_of(int expert) const { return {edges[expert], edges[expert + 1]}; }

  int chosen;               // experts for each token
  std::vector<int> edges;   // between the experts' grouped rows
  std::vector<int> tokens;  // for each grouped row
  std::vector<int> rows;    // the grouped row of each choice, token after token
};

HostGrouping::HostGrouping(Tensor experts, int count) : chosen(experts.columns), edges(count + 1) {
  ESTAFET_CHECK(experts.dtype == DType::kInt32);
  std::vector<int> numbers;
  numbers.reserve(int64_t{experts.rows} * experts.columns);
  for (int token = 0; token < experts.rows; ++token) {
    for (const int32_t number : std::span(experts.row<int32_t>(token), experts.columns)) {
      ESTAFET_CHECK(number >= 0 && number < count);
      ++edges[numbers.emplace_back(number) + 1];
    }
  }
  std::partial_sum(edges.begin(), edges.end(), edges.begin());

  std::vector<int> next = edges;
  tokens.resize(numbers.size());
  rows.resize(numbers.size());
  for (int choice = 0; choice < count_of(numbers); ++choice) {
    rows[choice] = next[numbers[choice]]++;
    tokens[rows[choice]] = choice / experts.columns;
  }
}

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

// `input_rows` has the input's row for each grouped row, or is null if the input is grouped.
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

class CpuExpertOps final : public ExpertOps {
 public:
  explicit CpuExpertOps(Context& context) : context_(context) {}

  void route(const Router& router, Rows rows, Tensor logits, const Choices& choices) override {
    run_routing(context_.machine, context_.step, router, rows, logits, choices);
  }

  std::unique_ptr<Grouping> group(Tensor experts, int count) override {
    return std::make_unique<HostGrouping>(experts, count);
  }

  void multiply_tokens(const Grouping& grouping, ExpertBank bank, Tensor input, Tensor output) override {
    const HostGrouping& order = on_host(grouping);
    run_grouped_product(context_.machine, context_.scratch, order, bank, input, order.tokens.data(), output);
  }

  void multiply_grouped(const Grouping& grouping, ExpertBank bank, Tensor input, Tensor output) override {
    ESTAFET_CHECK(input.rows == output.rows);
    run_grouped_product(context_.machine, context_.scratch, on_host(grouping), bank, input, nullptr, output);
  }

  void spread(const Grouping& grouping, Tensor input, std::optional<Tensor> weights, Tensor grouped) override {
    const Kernels& kernels = context_.machine.kernels();
    for_each_choice(on_host(grouping), input, weights, grouped, [&](int token, int /*choice*/, int row, float weight) {
      kernels.scale(input.row(token), input.columns, weight, nullptr, grouped.row(row), /*accumulate=*/false);
    });
  }

  void combine(const Grouping& grouping, Tensor grouped, std::optional<Tensor> weights, Tensor output,
               bool accumulate) override {
    const Kernels& kernels = context_.machine.kernels();
    for_each_choice(on_host(grouping), output, weights, grouped, [&](int token, int choice, int row, float weight) {
      kernels.scale(grouped.row(row), output.columns, weight, nullptr, output.row(token), accumulate || choice > 0);
    });
  }

 private:
  // One thread visits all of a token's choices, in order, with the grouped row and the weight of each.
  template <typename Visit>
  void for_each_choice(const HostGrouping& order, Tensor tokens, std::optional<Tensor> weights, Tensor grouped,
                       const Visit& visit) {
    ESTAFET_CHECK(grouped.rows == count_of(order.rows) && grouped.rows == tokens.rows * order.chosen);
    ESTAFET_CHECK(grouped.columns == tokens.columns);
    ESTAFET_CHECK(!weights || (weights->rows == tokens.rows && weights->columns == order.chosen));
    for_each_row(context_.machine.pool, tokens.rows, tokens.columns * order.chosen, [&](int token) {
      for (int choice = 0; choice < order.chosen; ++choice) {
        visit(token, choice, order.rows[token * order.chosen + choice], weights ? weights->row(token)[choice] : 1.0F);
      }
    });
  }

  static const HostGrouping& on_host(const Grouping& grouping) { return static_cast<const HostGrouping&>(grouping); }

  Context& context_;
};

}  // namespace

std::unique_ptr<ExpertOps> make_expert_ops(Context& context) { return std::make_unique<CpuExpertOps>(context); }

}  // namespace estafet::cpu
