#include <optional>

#include "backend/cpu/context.h"
#include "backend/cpu/expert/grouped_product.h"
#include "backend/cpu/expert/routing.h"
#include "backend/expert_ops.h"
#include "base/error.h"

namespace estafet::cpu {
namespace {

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
