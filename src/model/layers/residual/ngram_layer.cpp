#include "model/layers/residual/ngram_layer.h"

#include <utility>

#include "backend/hyper_ops.h"
#include "model/layers/grouped_norm.h"
#include "model/layers/projection.h"

namespace estafet {
namespace {

class NgramLayer final : public Layer {
 public:
  NgramLayer(const Loader& loader, const NgramLayerSpec& spec, int layer, std::unique_ptr<Layer> inner)
      : strands_(spec.strands),
        embedding_(loader.under("ple_embedding"), spec.ngrams, layer),
        key_(loader, "key_proj", strands_.width(), spec.ngrams.size()),
        value_(loader, "value_proj", strands_.size, spec.ngrams.size()),
        key_norm_(loader, "norm_key", strands_.count, strands_.size, spec.norm),
        query_norm_(loader, "norm_query", strands_.count, strands_.size, spec.norm),
        convolution_norm_(loader, "norm_conv", strands_.count, strands_.size, spec.norm),
        convolution_(loader, {layer, "ngram_inputs", 1, strands_.width(), spec.taps, spec.ngrams.longest, true}, {0, 1},
                     ConvolutionSource::find(loader, "conv1d", strands_.width(), spec.taps, /*bias=*/false)),
        inner_(std::move(inner)) {}

  std::vector<PartShare> cache_parts(const Backend& backend) const override {
    std::vector<PartShare> shares = inner_->cache_parts(backend);
    shares.insert(shares.end(), {embedding_.cache_part(), convolution_.cache_part()});
    return shares;
  }

  Tensor write_cache(Pass& pass, Tensor residual) const override {
    Backend& backend = pass.backend();
    const Tensor embedded = embedding_.run(pass, residual.rows);
    const Tensor wide = pass.buffer(residual.rows, strands_.width());
    const Tensor value = pass.buffer(residual.rows, strands_.size);
    key_.run(pass, {embedded}, {wide});
    value_.run(pass, {embedded}, {value});
    const Tensor gated = key_norm_.run(pass, wide);
    backend.hyper().gate_by_agreement(value, query_norm_.run(pass, residual), gated);
    convolution_.run(pass, convolution_norm_.run(pass, gated), wide);
    for (const Tensor term : {gated, wide}) backend.scale(term, 1, strands_.all(residual), /*accumulate=*/true);
    return inner_->write_cache(pass, residual);
  }

  void finish(Pass& pass, Tensor carried, Tensor residual) const override { inner_->finish(pass, carried, residual); }

 private:
  Strands strands_;
  NgramEmbedding embedding_;
  Projection key_;
  Projection value_;
  GroupedNorm key_norm_;
  GroupedNorm query_norm_;
  GroupedNorm convolution_norm_;
  CausalConvolution convolution_;
  std::unique_ptr<Layer> inner_;
};

}  // namespace

Plan<Layer> plan_ngram_layer(const NgramLayerSpec& spec, const Plan<Layer>& inner) {
  return [spec, inner](const Loader& loader, int layer) {
    return std::make_unique<NgramLayer>(loader.under("ple"), spec, layer, inner(loader, layer));
  };
}

}  // namespace estafet
