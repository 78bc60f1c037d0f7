#include "model/decoder.h"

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

std::unique_ptr<Model> make_decoder(const DecoderSpec& spec, DecoderWeights weights, Backend& backend,
                                    const Sharding& sharding, const Peers& peers) {
  return std::make_unique<Decoder>(spec, std::move(weights), backend, sharding, peers);
}

}  // namespace estafet
