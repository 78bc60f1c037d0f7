#include "cuda/experts.h"

#include <algorithm>

#include "base/error.h"
#include "base/types.h"
#include "cuda/kernels/expert_arguments.h"

namespace estafet::cuda {
namespace {

struct DeviceGrouping final : Grouping {
  Tensor experts;
  int count = 0;
  GroupedRows grouped;
  Global<const int32_t> choice_rows;  // null for a single token, whose choices are in grouped order as they stand
  std::shared_ptr<Allocation> lists;
  mutable std::unique_ptr<Grouping> on_host;  // made when the CPU's experts first need it
};

ScoreCurve curve_of(Scoring scoring) {
  if (scoring == Scoring::kSoftmax) return ScoreCurve::kSoftmax;
  return scoring == Scoring::kSigmoid ? ScoreCurve::kSigmoid : ScoreCurve::kRootOfSoftplus;
}

}  // namespace

void GpuExpertOps::route(const Router& router, Rows rows, Tensor logits, const Choices& choices) {
  const Routing& routing = router.routing;
  ESTAFET_CHECK(logits.columns % routing.groups == 0 && routing.kept_groups <= routing.groups);
  ESTAFET_CHECK(routing.chosen <= logits.columns / routing.groups * routing.kept_groups);
  ESTAFET_CHECK(logits.rows == plan_.rows(rows) && choices.experts.dtype == DType::kInt32);
  for (const Tensor& part : {choices.experts, choices.weights}) {
    ESTAFET_CHECK(part.rows == logits.rows && part.columns == routing.chosen);
  }
  RouteArguments arguments{.logits = matrix_of(logits),
                           .chosen_experts = {static_cast<int32_t*>(choices.experts.data)},
                           .weights = matrix_of(choices.weights),
                           .bias = floats_of(router.bias),
                           .factors = floats_of(router.factors),
                           .table = floats_of(router.table),
                           .chosen_stride = static_cast<int32_t>(choices.experts.stride),
                           .experts = logits.columns,
                           .chosen = routing.chosen,
                           .curve = curve_of(routing.scoring),
                           .groups = routing.groups,
                           .kept_groups = routing.kept_groups,
                           .group_leaders = routing.group_leaders,
                           .normalize = routing.normalize,
                           .by_logits = routing.by_logits,
                           .scale = routing.scale};
  if (router.table != nullptr) {
    const size_t entries = static_cast<const DeviceValues*>(router.table)->values.size() / sizeof(float);
    arguments.table_rows = static_cast<int32_t>(entries / routing.chosen);
    arguments.tokens = plan_.tokens();
    arguments.last_samples = sampler_.last_samples();
    if (rows == Rows::kOutputs) arguments.token_of_row = plan_.output_rows();
  }
  heads_.launch();
  queue_.launch(kRouteTokens, logits.rows, arguments.shared_bytes(), arguments);
}

std::unique_ptr<Grouping> GpuExpertOps::group(Tensor experts, int count) {
  ESTAFET_CHECK(experts.dtype == DType::kInt32);
  const int rows = experts.rows * experts.columns;
  const Global<const int32_t> chosen{static_cast<const int32_t*>(experts.data)};
  auto grouping = std::make_unique<DeviceGrouping>();
  grouping->experts = experts;
  grouping->count = count;
  grouping->grouped = {.rows = rows, .slots = rows, .row_experts = chosen};
  if (experts.rows <= 1) return grouping;

  const int tile = products_.grouped_tile(rows, count);
  const int tile_rows = kProductTiles.at(tile).tokens;
  // Each expert may leave a tile all but empty.
  const int slots = std::min(rows, (rows + count * (tile_rows - 1)) / tile_rows);
  grouping->lists = free_lists(3 * sizeof(int32_t) * rows + sizeof(ExpertTile) * slots);
  const Global<int32_t> lists = grouping->lists->as<int32_t>();
  const GroupArguments arguments{.chosen_experts = chosen,
                                 .rows = lists,
                                 .row_tokens = lists + rows,
                                 .row_experts = lists + int64_t{2} * rows,
                                 .tiles = (lists + int64_t{3} * rows).as<ExpertTile>(),
                                 .chosen_stride = static_cast<int32_t>(experts.stride),
                                 .tokens = experts.rows,
                                 .chosen = experts.columns,
                                 .experts = count,
                                 .tile_rows = tile_rows,
                                 .slots = slots};
  grouping->grouped = {rows, tile, slots, arguments.row_experts, arguments.row_tokens, arguments.tiles};
  grouping->choice_rows = arguments.rows;
  heads_.launch();
  queue_.launch(kGroupChoices, count, arguments.shared_bytes(), arguments);
  return grouping;
}

void GpuExpertOps::multiply_tokens(const Grouping& grouping, ExpertBank bank, Tensor input, Tensor output) {
  multiply(grouping, bank, /*by_token=*/true, input, output);
}

void GpuExpertOps::multiply_grouped(const Grouping& grouping, ExpertBank bank, Tensor input, Tensor output) {
  multiply(grouping, bank, /*by_token=*/false, input, output);
}

void GpuExpertOps::multiply(const Grouping& grouping, ExpertBank bank, bool by_token, Tensor input, Tensor output) {
  const auto& order = static_cast<const DeviceGrouping&>(grouping);
  ESTAFET_CHECK(count_of(bank) == order.count && output.rows == order.grouped.rows);
  ESTAFET_CHECK(input.rows == (by_token ? order.experts.rows : output.rows));
  if (output.rows == 0) return;
  heads_.launch();
  if (dynamic_cast<const DeviceLinear*>(bank.front().get()) != nullptr) {
    products_.run_grouped(order.grouped, bank, by_token, input, output);
    return;
  }
  if (!order.on_host) order.on_host = host_.group(order.experts, order.count);
  host_.multiply(*order.on_host, bank, by_token, input, output);
}

void GpuExpertOps::spread(const Grouping& grouping, Tensor input, std::optional<Tensor> weights, Tensor grouped) {
  launch_choice_rows(kSpreadRows, grouping, input, weights, grouped, /*accumulate=*/false);
}

void GpuExpertOps::combine(const Grouping& grouping, Tensor grouped, std::optional<Tensor> weights, Tensor output,
                           bool accumulate) {
  launch_choice_rows(kCombineRows, grouping, output, weights, grouped, accumulate);
}

void GpuExpertOps::launch_choice_rows(KernelId kernel, const Grouping& grouping, Tensor tokens,
                                      std::optional<Tensor> weights, Tensor grouped, bool accumulate) {
  const auto& order = static_cast<const DeviceGrouping&>(grouping);
  const int chosen = order.experts.columns;
  ESTAFET_CHECK(tokens.rows == order.experts.rows && grouped.rows == order.grouped.rows);
  ESTAFET_CHECK(grouped.columns == tokens.columns);
  ESTAFET_CHECK(!weights || (weights->rows == tokens.rows && weights->columns == chosen));
  const ChoiceRowsArguments arguments{.tokens = matrix_of(tokens),
                                      .grouped = matrix_of(grouped),
                                      .weights = weights ? matrix_of(*weights) : Matrix{},
                                      .rows = order.choice_rows,
                                      .column_blocks = ceil_div(tokens.columns, kRowThreads),
                                      .columns = tokens.columns,
                                      .chosen = chosen,
                                      .accumulate = accumulate};
  heads_.launch();
  queue_.launch(kernel, tokens.rows * arguments.column_blocks, 0, arguments);
}

// Every layer gets the same memory again, since its kernels run after those of the layer before.
std::shared_ptr<Allocation> GpuExpertOps::free_lists(size_t bytes) {
  auto unused = std::ranges::find(lists_, 1, &std::shared_ptr<Allocation>::use_count);
  if (unused == lists_.end()) unused = lists_.insert(unused, std::make_shared<Allocation>());
  queue_.reserve(**unused, bytes);
  return *unused;
}

// For each choice: the float32 rows that are sent, that visit and that result, and two of bfloat16. A buffer may be a
// quarter over.
void GpuExpertOps::expect(const LinearSource& source) {
  constexpr int64_t kBytesPerElement = (3 * 4 + 2 * 2) * 5 / 4;
  const TensorSource& weights = source.weights.front();
  token_bytes_ =
      std::max(token_bytes_, kBytesPerElement * source.expert->chosen * std::max(weights.rows, weights.columns));
}

}  // namespace estafet::cuda
