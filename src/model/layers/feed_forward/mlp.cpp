#include "model/layers/feed_forward/mlp.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "model/layers/projection.h"
#include "model/loading/sources.h"

namespace estafet {
namespace {

std::string down_name(const Loader& loader) { return loader.spelling({"down_proj", "w2", "output_linear", "c_proj"}); }

LinearSource gate_and_up_of(const Loader& loader, const MlpSpec& spec) {
  const RowSelection gate =
      loader.own_rows(loader.spelling({"gate_proj", "w1", "c_fc_0", "gate_up_proj", "input_linear"}), spec.size);
  if (gate.name != "gate_up_proj" && gate.name != "input_linear") {
    const RowSelection up = loader.own_rows(loader.spelling({"up_proj", "w3", "c_fc_1"}), spec.size);
    return loader.sources({gate, up}, spec.hidden_size, spec.bias);
  }

  const Range own = gate.rows.front();
  return loader.fused_sources({gate.name, 2 * spec.size, {own, shifted(own, spec.size)}}, spec.hidden_size, spec.bias);
}

// The whole of the gate, if there is one, and of the up part, however they are stored.
std::vector<TensorSource> whole_parts(const LinearSource& source, int size) {
  if (source.wholes.size() == source.weights.size()) return source.wholes;
  return {slice_rows(source.wholes.front(), {0, size}), slice_rows(source.wholes.front(), {size, 2 * size})};
}

class Mlp final : public FeedForward {
 public:
  Mlp(const Loader& loader, const MlpSpec& spec) : size_(spec.size) {
    const bool gated = spec.activation == Activation::kNone;
    LinearSource source = gated ? gate_and_up_of(loader, spec)
                                : loader.sources({loader.own_rows(loader.spelling({"up_proj", "c_fc"}), size_)},
                                                 spec.hidden_size, spec.bias);
    source.gated = gated;
    source.activation = spec.activation;
    source.gating = spec.gating;
    const std::vector<TensorSource> parts = whole_parts(source, size_);
    source.clues.reader = parts.back();
    inner_ = Projection(loader, source);

    LinearSource down = loader.sources({loader.own_rows(down_name(loader), spec.hidden_size)}, size_, spec.bias);
    down.clues = {.reader = down.wholes.front(), .writers = parts};
    down_ = Projection(loader, down);
  }

  void run(Pass& pass, BlockInput input, BlockOutput output) const override {
    const Tensor activated = pass.product_input(input.values.rows, size_);
    inner_.run(pass, input, {activated});
    down_.run(pass, {activated}, output);
  }

 private:
  int size_;
  Projection inner_;  // the gate and the up part, or without a gate the latter alone
  Projection down_;
};

class SummedBlocks final : public FeedForward {
 public:
  SummedBlocks(NormedBlock first, NormedBlock second) : blocks_{std::move(first), std::move(second)} {}

  void run(Pass& pass, BlockInput input, BlockOutput output) const override {
    ESTAFET_CHECK(input.norm == nullptr);
    const Tensor result = pass.buffer(output.values.rows, output.values.columns);
    for (const auto& [input_norm, block, output_norm] : blocks_) {
      block->run(pass, {input.values, input_norm.get()}, {result});
      pass.backend().normalize(*output_norm, result, output.values, output.accumulate);
      output.accumulate = true;
    }
  }

 private:
  std::array<NormedBlock, 2> blocks_;
};

}  // namespace

std::unique_ptr<FeedForward> load_mlp(const Loader& loader, const MlpSpec& spec) {
  return std::make_unique<Mlp>(loader, spec);
}

bool has_mlp(const Loader& loader) { return loader.has(down_name(loader) + ".weight"); }

Plan<FeedForward> plan_mlp(const MlpSpec& spec, const std::string& name) {
  return [spec, name](const Loader& loader, int /*layer*/) {
    // save_pretrained gives Kimi's dense MLP the name of its mixtures.
    return load_mlp(loader.under(loader.spelling({name, "block_sparse_moe"}, ".down_proj.weight")), spec);
  };
}

std::unique_ptr<FeedForward> make_summed_blocks(NormedBlock first, NormedBlock second) {
  return std::make_unique<SummedBlocks>(std::move(first), std::move(second));
}

}  // namespace estafet
