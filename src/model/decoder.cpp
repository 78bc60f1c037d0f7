#include "model/decoder.h"

#include <string>
#include <utility>

#include "base/error.h"

namespace estafet {
namespace {

class Decoder final : public Model {
 public:
  Decoder(DecoderSpec spec, DecoderWeights weights, Backend& backend, const Sharding& sharding, const Peers& peers)
      : spec_(std::move(spec)),
        weights_(std::move(weights)),
        backend_(backend),
        pass_(backend, sharding, peers),
        own_layers_(sharding.stage.share_of(spec_.layers)) {}

  int vocabulary_size() const override { return spec_.vocabulary_size; }

  std::vector<PartShare> cache_parts() const override {
    std::vector<PartShare> shares;
    for (int layer = 0; layer < spec_.layers; ++layer) {
      for (PartShare& share : weights_.layers[layer]->cache_parts(backend_)) {
        if (layer < own_layers_.begin || layer >= own_layers_.end) share.heads = {};
        shares.push_back(std::move(share));
      }
    }
    return shares;
  }

  CacheMemory& allocate_cache(const PageGeometry& geometry) override {
    return backend_.allocate_cache(cache_parts(), geometry);
  }

  bool forward(const Batch& batch, const LayerObserver& observer) override {
    pass_.start_step(batch);
    Tensor residual = enter(batch);
    pass_.keep_buffers();
    for (int index = own_layers_.begin; index < own_layers_.end; ++index) {
      const Layer& layer = *weights_.layers[index];
      pass_.start_layer();
      Tensor carried = layer.write_cache(pass_, residual);
      if (observer) {
        backend_.synchronize();
        if (!observer(index)) return false;
      }
      // Nothing reads the last layer's result for a token that yields no logits.
      if (index + 1 == spec_.layers) {
        carried = pass_.output_rows_of(carried);
        residual = pass_.output_rows_of(residual);
        pass_.narrow_to_outputs();
      }
      layer.finish(pass_, carried, residual);
    }
    if (Pipe* next = pass_.peers().next_stage) {
      pass_.send(*next, residual);
    } else {
      outputs_ = weights_.exit ? weights_.exit->read(pass_, residual) : residual;
    }
    backend_.synchronize();
    pass_.keep_buffers();
    return true;
  }

  std::span<float> logits(Range outputs) override {
    ESTAFET_CHECK(weights_.head && outputs.begin >= 0 && outputs.end <= outputs_.rows);
    ESTAFET_CHECK(outputs.size() <= kMaxLogitRows);
    const Tensor input = outputs_.slice_rows(outputs.begin, outputs.size());
    if (pass_.sharding().tensor.count == 1) return backend_.logits(*weights_.head, weights_.final_norm.get(), input);

    pass_.start_layer();
    const Tensor whole = pass_.buffer(input.rows, spec_.vocabulary_size);
    backend_.linear(*weights_.head, input, pass_.own_columns(whole), {.input_norm = weights_.final_norm.get()});
    pass_.gather_columns(whole);
    gathered_logits_.resize(int64_t{whole.rows} * whole.columns);
    backend_.download(whole, gathered_logits_.data());
    return gathered_logits_;
  }

  void for_each_on_host(int count, const std::function<void(int)>& task) override {
    backend_.for_each_on_host(count, task);
  }

 private:
  Tensor enter(const Batch& batch) {
    const Tensor residual =
        pass_.buffer(count_of(batch.tokens), spec_.streams ? spec_.streams->columns() : spec_.hidden_size);
    if (Pipe* previous = pass_.peers().previous_stage) {
      pass_.receive(*previous, residual);
      return residual;
    }
    const Tensor embedded = residual.slice_columns(0, spec_.hidden_size);
    pass_.embed(*weights_.embedding, spec_.vocabulary_size, batch.tokens, embedded);
    if (spec_.embedding_scale != 1) backend_.scale(embedded, spec_.embedding_scale, embedded, /*accumulate=*/false);
    for (int stream = 1; spec_.streams && stream < spec_.streams->count; ++stream) {
      backend_.scale(embedded, 1, spec_.streams->one(residual, stream), /*accumulate=*/false);
    }
    return residual;
  }

  DecoderSpec spec_;
  DecoderWeights weights_;
  Backend& backend_;
  Pass pass_;
  Range own_layers_;
  Tensor outputs_;  // the final norm's input, for the last step's output rows
  std::vector<float> gathered_logits_;
};

}  // namespace

std::string find_text_model(const Loader& loader) {
  if (!loader.made_up() && loader.has("embed.weight") && loader.has("norm.weight")) return "";
  return loader.spelling({"model", "model.language_model", "language_model.model", "language_model"},
                         ".embed_tokens.weight");
}

DecoderWeights load_decoder_weights(const Blueprint& blueprint, const Loader& loader) {
  const DecoderSpec& spec = blueprint.spec;
  const auto [stage, stages] = loader.sharding().stage;
  if (stages > spec.layers) fail(ErrorKind::kInvalid, "{} stages are more than the {} layers", stages, spec.layers);
  const auto held_if = [](bool held, const Loader& at) { return held ? at : at.surveying(); };
  const bool first = stage == 0;
  const bool last = stage + 1 == stages;

  const std::string body = find_text_model(loader);
  const std::string head = loader.spelling({"lm_head", "language_model.lm_head", "head"});
  const std::string embedding = body.empty() ? "embed" : body + ".embed_tokens";
  const auto table = [&](const std::string& name, bool held) {
    const Loader at = held_if(held, loader.used_by(0));
    return at.linear(
        at.sources({at.own_rows(name, spec.vocabulary_size, /*sensitive=*/true)}, spec.hidden_size, false));
  };

  DecoderWeights weights;
  if (spec.tied_embeddings) {
    // Of two tied tensors, a checkpoint may have kept either.
    weights.head = weights.embedding = table(loader.spelling({embedding, head}), first || last);
  } else {
    weights.embedding = table(embedding, first);
    weights.head = table(head, last);
  }
  loader.cost().head_weights = static_cast<double>(spec.vocabulary_size) * spec.hidden_size;
  loader.record(spec.embedding_scale);

  const Loader at_body = loader.under(body);
  NormForm final_form = spec.norm;
  final_form.scale *= spec.logit_scale;
  const Loader at_end = held_if(last, at_body);
  if (spec.streams) weights.exit = blueprint.load_exit(at_end);
  if (!spec.final_norm.empty()) weights.final_norm = at_end.norm(spec.final_norm, spec.hidden_size, final_form);
  const Range own = loader.sharding().stage.share_of(spec.layers);
  for (int layer = 0; layer < spec.layers; ++layer) {
    const Loader at_layer = at_body.under("layers." + std::to_string(layer));
    weights.layers.push_back(blueprint.load_layer(held_if(layer >= own.begin && layer < own.end, at_layer), layer));
  }
  return weights;
}

std::unique_ptr<Model> make_decoder(const DecoderSpec& spec, DecoderWeights weights, Backend& backend,
                                    const Sharding& sharding, const Peers& peers) {
  return std::make_unique<Decoder>(spec, std::move(weights), backend, sharding, peers);
}

}  // namespace estafet
