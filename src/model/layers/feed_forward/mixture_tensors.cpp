#include "model/layers/feed_forward/mixture_tensors.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "model/layers/feed_forward/gated_mlp.h"
#include "model/loading/sources.h"

namespace estafet {
namespace {

struct FusedNames {
  std::string_view gate_and_up;
  std::string_view down;
};

constexpr auto kFusedNames = std::to_array<FusedNames>(
    {{"experts.gate_up_proj", "experts.down_proj"}, {"input_linear.weight", "output_linear.weight"}});

std::string router_name(const Loader& block) { return block.spelling({"gate", "router", "router.layer"}); }

Loader mixture_block(const Loader& layer) {
  for (const std::string_view name : {"mlp", "block_sparse_moe", "ffn"}) {
    Loader block = layer.under(name);
    if (block.has(router_name(block) + ".weight")) return block;
  }
  return layer.under("mlp");
}

}  // namespace

MixtureTensors::MixtureTensors(const Loader& layer, const MixtureSpec& spec)
    : spec_(spec), layer_(layer), block_(mixture_block(layer)) {
  for (const auto& [gate_and_up, down] : kFusedNames) {
    if (!block_.has(gate_and_up)) continue;
    fused_gate_and_up_ = block_.tensor(gate_and_up, {spec.experts, 2 * int64_t{spec.expert_size}, spec.hidden_size});
    fused_down_ = block_.tensor(down, {spec.experts, spec.hidden_size, spec.expert_size});
    break;
  }
}

LinearSource MixtureTensors::router() const {
  LinearSource source{.weights = {block_.tensor(router_name(block_) + ".weight", {spec_.experts, spec_.hidden_size})},
                      .exact = true};
  if (spec_.shared_gate) source.weights.push_back(block_.tensor("shared_expert_gate.weight", {1, spec_.hidden_size}));
  return source;
}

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

ExpertSources MixtureTensors::expert(int index) const {
  const int size = spec_.expert_size;
  const int hidden = spec_.hidden_size;
  if (fused_gate_and_up_ && fused_down_) {
    const auto piece = [](const TensorSource& fused, int number, int rows) {
      return slice_rows(fused, elements_of({number, number + 1}, rows));
    };
    return {piece(*fused_gate_and_up_, 2 * index, size), piece(*fused_gate_and_up_, 2 * index + 1, size),
            piece(*fused_down_, index, hidden)};
  }
  const Loader at = block_.under(fmt::format("experts.{}", index));
  return {at.tensor(at.spelling({"gate_proj", "w1"}) + ".weight", {size, hidden}),
          at.tensor(at.spelling({"up_proj", "w3"}) + ".weight", {size, hidden}),
          at.tensor(at.spelling({"down_proj", "w2"}) + ".weight", {hidden, size})};
}

Loader MixtureTensors::shared_expert() const {
  for (const Loader& at : {block_.under("shared_experts"), block_.under("shared_expert"), layer_.under("shared_mlp")}) {
    if (has_gated_mlp(at)) return at;
  }
  return block_.under("shared_experts");
}

}  // namespace estafet
