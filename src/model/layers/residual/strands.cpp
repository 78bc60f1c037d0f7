#include "model/layers/residual/strands.h"

#include <string>
#include <utility>

#include "backend/hyper_ops.h"
#include "model/layers/norms.h"

namespace estafet {
namespace {

// What a connection feeds: a block, whose result joins the strands again, or the output head.
enum class Reader : uint8_t { kBlock, kHead };

struct StrandBranch {
  std::unique_ptr<Connection> connection;
  std::unique_ptr<Norm> norm;  // of the block's input; it may be null
};

// `strands` may be any tensor that starts with the strands.
Tensor mean_of_strands(Pass& pass, const Strands& shape, Tensor strands) {
  const Tensor mean = pass.buffer(strands.rows, shape.size);
  for (int strand = 0; strand < shape.count; ++strand) {
    pass.backend().scale(shape.one(strands, strand), 1 / static_cast<float>(shape.count), mean, strand > 0);
  }
  return mean;
}

class MeanConnection final : public Connection {
 public:
  explicit MeanConnection(const Strands& strands) : strands_(strands) {}

  Tensor read(Pass& pass, Tensor residual) const override { return mean_of_strands(pass, strands_, residual); }

 private:
  Strands strands_;
};

class StrandLayer final : public Layer {
 public:
  StrandLayer(const Strands& strands, StrandBranch mixer_branch, StrandBranch feed_forward_branch, Blocks blocks)
      : strands_(strands),
        mixer_branch_(std::move(mixer_branch)),
        feed_forward_branch_(std::move(feed_forward_branch)),
        blocks_(std::move(blocks)) {}

  std::vector<PartShare> cache_parts(const Backend& backend) const override {
    return blocks_.mixer->cache_parts(backend);
  }

  Tensor write_cache(Pass& pass, Tensor residual) const override {
    return blocks_.mixer->write_cache(pass, input_of(pass, mixer_branch_, residual));
  }

  void finish(Pass& pass, Tensor carried, Tensor residual) const override {
    const Tensor result = pass.buffer(residual.rows, strands_.size);
    pass.share_selection(strands_.selection(residual));
    blocks_.mixer->finish(pass, carried, {result});
    inject(pass, result, residual);
    blocks_.feed_forward->run(pass, input_of(pass, feed_forward_branch_, residual), {result});
    inject(pass, result, residual);
  }

 private:
  static BlockInput input_of(Pass& pass, const StrandBranch& branch, Tensor residual) {
    return {branch.connection->read(pass, residual), branch.norm.get()};
  }

  void inject(Pass& pass, Tensor result, Tensor residual) const {
    const int first = 2 * strands_.count;
    const Tensor mixing = strands_.weights(residual).slice_columns(first, strands_.weight_columns() - first);
    pass.backend().hyper().inject(result, strands_.gates(residual), mixing, strands_.all(residual));
  }

  Strands strands_;
  StrandBranch mixer_branch_;
  StrandBranch feed_forward_branch_;
  Blocks blocks_;
};

class HyperConnection final : public Connection {
 public:
  // The names of its tensors start with `prefix`.
  HyperConnection(const Loader& loader, const std::string& prefix, const HyperSpec& spec, Reader reader)
      : spec_(spec), logits_(reader == Reader::kBlock ? spec.strands.weight_columns() : spec.strands.count) {
    loader.record(spec.form.rounds, spec.form.epsilon);
    norm_ = loader.unweighted_norm(spec.strands.width(), spec.norm.epsilon);
    projection_ =
        loader.linear({.weights = {loader.tensor(prefix + "fn", {logits_, spec.strands.width()})}, .exact = true});
    scales_ = loader.values(loader.tensor(prefix + "scale", {reader == Reader::kBlock ? 3 : 1}));
    biases_ = loader.values(loader.tensor(prefix + "base", {logits_}));
  }

  Tensor read(Pass& pass, Tensor residual) const override {
    Backend& backend = pass.backend();
    const Strands& strands = spec_.strands;
    const Tensor weights = strands.weights(residual).slice_columns(0, logits_);
    const Tensor collapsed = pass.buffer(residual.rows, strands.size);
    backend.linear(*projection_, strands.all(residual), weights, {.input_norm = norm_.get()});
    backend.hyper().weigh(spec_.form, *scales_, *biases_, weights);
    backend.hyper().collapse(weights.slice_columns(0, strands.count), strands.all(residual), collapsed);
    return collapsed;
  }

 private:
  HyperSpec spec_;
  int logits_;
  std::unique_ptr<Norm> norm_;
  std::unique_ptr<Linear> projection_;
  std::unique_ptr<Values> scales_;
  std::unique_ptr<Values> biases_;
};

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

std::unique_ptr<Connection> make_mean_connection(const Strands& strands) {
  return std::make_unique<MeanConnection>(strands);
}

Plan<Layer> plan_hyper_layer(const HyperSpec& spec, const BlockPlans& plans) {
  return [spec, plans](const Loader& loader, int layer) {
    const auto branch = [&](const std::string& block, std::string_view usual_norm) {
      const std::string prefix = loader.spelling({block + "_hc.", "hc_" + block + "_"}, "fn");
      return StrandBranch{std::make_unique<HyperConnection>(loader, prefix, spec, Reader::kBlock),
                          loader.norm(loader.spelling({usual_norm, block + "_norm"}), spec.strands.size, spec.norm)};
    };
    Blocks blocks = plans.load(loader, layer);
    StrandBranch first = branch("attn", "input_layernorm");
    StrandBranch second = branch("ffn", "post_attention_layernorm");
    return std::make_unique<StrandLayer>(spec.strands, std::move(first), std::move(second), std::move(blocks));
  };
}

std::unique_ptr<Connection> load_hyper_head(const Loader& loader, const HyperSpec& spec) {
  return std::make_unique<HyperConnection>(loader, loader.spelling({"hc_head.hc_", "hc_head_"}, "fn"), spec,
                                           Reader::kHead);
}

Plan<Layer> plan_gated_layer(const GatedConnectionSpec& spec, const BlockPlans& plans) {
  return [spec, plans](const Loader& loader, int layer) {
    const auto branch = [&](const char* name) {
      return StrandBranch{std::make_unique<GatedConnection>(loader.under(name), spec, Reader::kBlock)};
    };
    StrandBranch first = branch("attn_hyper_connection");
    StrandBranch second = branch("mlp_hyper_connection");
    return std::make_unique<StrandLayer>(spec.strands, std::move(first), std::move(second), plans.load(loader, layer));
  };
}

std::unique_ptr<Connection> load_gated_head(const Loader& loader, const GatedConnectionSpec& spec) {
  return std::make_unique<GatedConnection>(loader.under("hyper_connection_mixer"), spec, Reader::kHead);
}

}  // namespace estafet
