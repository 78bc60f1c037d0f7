#include "model/layers/residual/gated_connection.h"

#include <utility>

#include "model/layers/grouped_norm.h"

namespace estafet {
namespace {

class GatedConnection final : public Connection {
 public:
  GatedConnection(const Loader& loader, const GatedConnectionSpec& spec, Reader reader)
      : spec_(spec),
        gates_(reader == Reader::kBlock ? spec.strands.count : 0),
        norm_(loader, "hc_norm", spec.strands.count, spec.strands.size, spec.norm) {
    const int width = spec.strands.width();
    LinearSource down{.weights = {loader.tensor("input_mix_weight_down.weight", {spec.rank, width})}, .sensitive = {0}};
    if (gates_ > 0) {
      down.weights.push_back(loader.tensor("block_inject_weight.weight", {gates_, width}));
      down.sensitive.push_back(1);
    }
    down_ = loader.linear(down);
    up_ = loader.whole_linear("input_mix_weight_up", width, spec.rank, /*sensitive=*/true);
  }

  Tensor read(Pass& pass, Tensor residual) const override {
    Backend& backend = pass.backend();
    const Strands& strands = spec_.strands;
    const float share = 1 / static_cast<float>(strands.count);
    const Tensor normalized = norm_.run(pass, residual);
    const Tensor narrow = pass.buffer(residual.rows, spec_.rank + gates_);
    const Tensor low_rank = narrow.slice_columns(0, spec_.rank);
    const Tensor wide = pass.buffer(residual.rows, strands.width());
    backend.linear(*down_, normalized, narrow, {});
    if (gates_ > 0) backend.scale(narrow.slice_columns(spec_.rank, gates_), share, strands.gates(residual), false);
    backend.scale(low_rank, share, low_rank, /*accumulate=*/false);
    backend.multiply_by_sigmoid(low_rank, low_rank);
    backend.linear(*up_, low_rank, wide, {});
    backend.multiply_by_sigmoid(wide, normalized);
    return mean_of_strands(pass, strands, normalized);
  }

 private:
  GatedConnectionSpec spec_;
  int gates_;
  GroupedNorm norm_;
  std::unique_ptr<Linear> down_;  // the low-rank vector, and then the gates
  std::unique_ptr<Linear> up_;
};

}  // namespace

Plan<Layer> plan_gated_layer(const GatedConnectionSpec& spec, const BlockPlans& plans) {
  return [spec, plans](const Loader& loader, int layer) {
    const auto branch = [&](const char* name) {
      return StrandBranch{std::make_unique<GatedConnection>(loader.under(name), spec, Reader::kBlock)};
    };
    StrandBranch first = branch("attn_hyper_connection");
    StrandBranch second = branch("mlp_hyper_connection");
    return make_strand_layer(spec.strands, std::move(first), std::move(second), plans.load(loader, layer));
  };
}

std::unique_ptr<Connection> load_gated_head(const Loader& loader, const GatedConnectionSpec& spec) {
  return std::make_unique<GatedConnection>(loader.under("hyper_connection_mixer"), spec, Reader::kHead);
}

}  // namespace estafet
