#include "model/layers/feed_forward/mixture_tensors.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "model/layers/feed_forward/mlp.h"
#include "model/loading/sources.h"

namespace estafet {
namespace {

struct StackNames {
  std::string_view inner;
  std::string_view down;
  bool gated = true;
};

constexpr auto kStackNames = std::to_array<StackNames>({{"experts.gate_up_proj", "experts.down_proj"},
                                                        {"input_linear.weight", "output_linear.weight"},
                                                        {"experts.up_proj", "experts.down_proj", false}});

// gpt-oss has a stack's MXFP4 codes under this ending.
constexpr const char* kBlocksEnding = "_blocks";

std::string router_name(const Loader& block) {
  return block.spelling({"gate", "router", "router.layer", "router.proj"});
}

// Gemma 4 has its router and its experts at the layer itself.
Loader mixture_block(const Loader& layer) {
  for (const std::string_view name : {"mlp", "block_sparse_moe", "ffn", "feed_forward", "mixer", ""}) {
    Loader block = layer.under(name);
    if (block.has(router_name(block) + ".weight")) return block;
  }
  return layer.under("mlp");
}

std::vector<Range> every_other(int first, int count) { return piece_of_each({0, count}, 2, {first, first + 1}); }

}  // namespace

MixtureTensors::MixtureTensors(const Loader& layer, const MixtureSpec& spec)
    : spec_(spec), layer_(layer), block_(mixture_block(layer)) {
  for (const StackNames& names : kStackNames) {
    const std::string inner(names.inner);
    if (names.gated != gated() || !(block_.has(inner) || block_.has(inner + kBlocksEnding))) continue;
    const std::string down(names.down);
    const int outputs = (gated() ? 2 : 1) * spec.expert_size;
    const int width = spec.routed_width();
    // A square stack does not show which way round it is, and made-up weights are not worth turning.
    const bool upright = outputs != width ? block_.has_shape(inner, {spec.experts, outputs, width})
                                          : block_.has_shape(down, {spec.experts, width, spec.expert_size});
    const bool transposed = spec.stacking.transposed && !upright && !block_.made_up();
    inner_stack_ = find_stack(inner, outputs, width, transposed);
    down_stack_ = find_stack(down, width, spec.expert_size, transposed);
    break;
  }
}

LinearSource MixtureTensors::router() const {
  LinearSource source =
      block_.sources({all_rows(router_name(block_), spec_.experts)}, spec_.hidden_size, spec_.router_bias);
  source.exact = true;
  if (spec_.shared_gate) source.weights.push_back(block_.tensor("shared_expert_gate.weight", {1, spec_.hidden_size}));
  return source;
}

TensorSource MixtureTensors::router_gains() const { return block_.tensor("router.scale", {spec_.hidden_size}); }

TensorSource MixtureTensors::correction_bias() const {
  return block_.tensor(block_.spelling({"gate.e_score_correction_bias", "e_score_correction_bias", "gate.bias"}, ""),
                       {spec_.experts});
}

TensorSource MixtureTensors::token_table() const {
  const int chosen = spec_.routing.chosen;
  const auto read = [chosen, table = block_.integers("gate.tid2eid", {spec_.routed_token_ids, chosen}, spec_.experts)](
                        int64_t first, int64_t count, void* destination) {
    std::ranges::transform(table(first * chosen, count * chosen), static_cast<float*>(destination),
                           [](int64_t expert) { return static_cast<float>(expert); });
  };
  return {DType::kFloat32, spec_.routed_token_ids, chosen, read};
}

TensorSource MixtureTensors::expert_factors() const {
  return block_.tensor("router.per_expert_scale", {spec_.experts});
}

ExpertSources MixtureTensors::expert(int index) const {
  ExpertSources sources = inner_stack_ ? stacked_expert(index) : lone_expert(index);
  sources.inner.gated = gated();
  sources.inner.gating = spec_.gating;
  sources.inner.activation = spec_.activation;
  return sources;
}

Loader MixtureTensors::shared_expert() const {
  for (const Loader& at : {block_.under("shared_experts"), block_.under("shared_expert"), layer_.under("shared_mlp")}) {
    if (has_mlp(at)) return at;
  }
  return block_.under("shared_experts");
}

MixtureTensors::Stack MixtureTensors::find_stack(const std::string& name, int outputs, int inputs,
                                                 bool transposed) const {
  const bool in_blocks = !block_.has(name) && block_.has(name + kBlocksEnding);
  const std::string key = in_blocks ? name + kBlocksEnding : name;
  const auto codes = transposed ? block_.turned_codes(key, {spec_.experts, outputs, inputs}) : std::nullopt;
  Stack stack{.transposed = transposed && !codes};
  stack.weights = codes              ? *codes
                  : stack.transposed ? block_.tensor(key, {spec_.experts, inputs, outputs})
                                     : block_.tensor(key, {spec_.experts, outputs, inputs});
  if (spec_.expert_bias) stack.biases = block_.tensor(name + "_bias", {spec_.experts, outputs});
  return stack;
}

LinearSource MixtureTensors::take_from(const Stack& stack, int index) const {
  const Range expert{index, index + 1};
  const auto rows = static_cast<int>(stack.weights.rows / spec_.experts);
  const TensorSource matrix = slice_rows(stack.weights, elements_of(expert, rows));
  LinearSource source{.weights = {stack.transposed ? transposed(matrix) : matrix}};
  if (stack.biases) source.biases = {slice_rows(*stack.biases, expert)};
  return source;
}

LinearSource MixtureTensors::split_gate_and_up(const LinearSource& fused) const {
  const int size = spec_.expert_size;
  LinearSource source;
  for (const int part : {0, 1}) {
    const std::vector<Range> outputs =
        spec_.stacking.interleaved ? every_other(part, size) : std::vector{elements_of({part, part + 1}, size)};
    source.weights.push_back(join_rows(fused.weights.front(), outputs));
    if (spec_.expert_bias) source.biases.push_back(join_columns(fused.biases.front(), outputs));
  }
  return source;
}

ExpertSources MixtureTensors::stacked_expert(int index) const {
  const LinearSource inner = take_from(*inner_stack_, index);
  return {gated() ? split_gate_and_up(inner) : inner, take_from(*down_stack_, index)};
}

ExpertSources MixtureTensors::lone_expert(int index) const {
  const Loader at = block_.under(fmt::format("experts.{}", index));
  const int size = spec_.expert_size;
  const int width = spec_.routed_width();
  const bool bias = spec_.expert_bias;
  const RowSelection gate = all_rows(at.spelling({"gate_proj", "w1"}), size);
  const RowSelection up = all_rows(at.spelling({"up_proj", "w3"}), size);
  ExpertSources sources;
  if (!gated()) {
    sources.inner = at.sources({up}, width, bias);
  } else if (at.has("gate_up_proj.weight")) {
    sources.inner = split_gate_and_up(at.sources({all_rows("gate_up_proj", 2 * size)}, width, bias));
  } else {
    sources.inner = at.sources({gate, up}, width, bias);
  }
  sources.down = at.sources({all_rows(at.spelling({"down_proj", "w2"}), width)}, size, bias);
  return sources;
}

}  // namespace estafet
