#include <algorithm>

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

  void spread(const Grouping& grouping, Tensor input, Tensor grouped) override {
    const std::vector<int>& tokens = on_host(grouping).tokens;
    ESTAFET_CHECK(grouped.rows == count_of(tokens) && grouped.columns == input.columns);
    for_each_row(context_.machine.pool, grouped.rows, grouped.columns,
                 [&](int row) { std::copy_n(input.row(tokens[row]), input.columns, grouped.row(row)); });
  }

  void combine(const Grouping& grouping, Tensor grouped, Tensor weights, Tensor output, bool accumulate) override {
    const std::vector<int>& rows = on_host(grouping).rows;
    const int chosen = weights.columns;
    ESTAFET_CHECK(grouped.rows == count_of(rows) && grouped.rows == weights.rows * chosen);
    ESTAFET_CHECK(output.rows == weights.rows && output.columns == grouped.columns);
    const Kernels& kernels = context_.machine.kernels();
    for_each_row(context_.machine.pool, output.rows, output.columns * chosen, [&](int token) {
      for (int choice = 0; choice < chosen; ++choice) {
        kernels.scale(grouped.row(rows[token * chosen + choice]), output.columns, weights.row(token)[choice], nullptr,
                      output.row(token), accumulate || choice > 0);
      }
    });
  }

 private:
  static const HostGrouping& on_host(const Grouping& grouping) { return static_cast<const HostGrouping&>(grouping); }

  Context& context_;
};

}  // namespace

std::unique_ptr<ExpertOps> make_expert_ops(Context& context) { return std::make_unique<CpuExpertOps>(context); }

}  // namespace estafet::cpu
