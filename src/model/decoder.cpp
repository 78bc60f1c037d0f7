#include "model/decoder.h"

#include <algorithm>
#include <utility>

#include "backend/collective_ops.h"
#include "base/error.h"

namespace estafet {
namespace {

class Decoder final : public Model {
 public:
  Decoder(DecoderSpec spec, DecoderWeights weights, Backend& backend, const Sharding& sharding, const Peers& peers,
          ResidualReader* reader)
      : spec_(std::move(spec)),
        weights_(std::move(weights)),
        backend_(backend),
        slots_(backend),
        pass_(backend, slots_, sharding, peers),
        own_layers_(sharding.stage.share_of(spec_.layers)),
        reader_(reader) {}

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

  StepQueue& queue() override { return backend_; }
  const AdapterSites* adapter_sites() const override { return weights_.adapter_sites.get(); }

  bool forward(const Batch& batch, const LayerObserver& observer) override {
    backend_.plan(batch);
    slots_.release_all();
    pass_.set_rows(Rows::kAll);
    Tensor residual = enter(batch);
    slots_.keep();
    const int cached_layers = spec_.shared_kv ? spec_.shared_kv->first_borrower : spec_.layers;
    // A reader of a later layer needs all rows.
    const bool narrows = reader_ == nullptr || reader_->last_layer() < cached_layers;
    for (int index = own_layers_.begin; index < own_layers_.end; ++index) {
      const Layer& layer = *weights_.layers[index];
      slots_.release_unkept();
      if (index > 0) put_given_rows(batch, index, residual);
      if (reader_ != nullptr) reader_->read(index, residual, slots_);
      Tensor carried = layer.write_cache(pass_, residual);
      if (observer && !observer(index)) return false;
      // Once the whole cache is written, only the output rows need to go on.
      if (narrows && index + 1 == cached_layers) {
        carried = output_rows_of(batch, carried);
        residual = output_rows_of(batch, residual);
        pass_.set_rows(Rows::kOutputs);
        slots_.keep();
      }
      layer.finish(pass_, carried, residual);
    }
    if (!narrows && own_layers_.end == spec_.layers) {
      reader_->read(spec_.layers, residual, slots_);
      residual = output_rows_of(batch, residual);
    }
    if (Pipe* next = pass_.peers().next_stage) {
      backend_.collectives().send(*next, residual);
    } else {
      outputs_ = weights_.exit ? weights_.exit->read(pass_, residual) : residual.slice_columns(0, spec_.hidden_size);
    }
    slots_.keep();
    return true;
  }

  void sample(std::span<const SampleRow> rows) override {
    ESTAFET_CHECK(count_of(rows) == outputs_.rows);
    const int most = backend_.capabilities().logit_rows;
    for (int first = 0; first < outputs_.rows; first += most) {
      const int count = std::min(most, outputs_.rows - first);
      slots_.release_unkept();
      const Tensor logits = pass_.buffer(count, spec_.vocabulary_size);
      backend_.linear(*weights_.head, outputs_.slice_rows(first, count), pass_.ranks().own_columns(logits),
                      {.input_norm = weights_.final_norm.get()});
      pass_.ranks().gather_columns(logits);
      if (spec_.logit_softcap != 0) backend_.softcap(spec_.logit_softcap, logits);
      backend_.sample(logits, rows.subspan(first, count));
    }
  }

  std::vector<float> hidden_states() override {
    Tensor states = outputs_;
    if (weights_.final_norm) {
      slots_.release_unkept();
      states = pass_.buffer(outputs_.rows, outputs_.columns);
      backend_.normalize(*weights_.final_norm, outputs_, states, /*accumulate=*/false);
      // The norm's gains include the scale of the logits.
      if (spec_.logit_scale != 1) backend_.scale(states, 1 / spec_.logit_scale, states, /*accumulate=*/false);
    }
    std::vector<float> values(int64_t{states.rows} * states.columns);
    backend_.download(states, values.data());
    return values;
  }

 private:
  Tensor enter(const Batch& batch) {
    const int columns = spec_.strands ? spec_.strands->columns() : spec_.hidden_size + spec_.entry_columns;
    const Tensor residual = pass_.buffer(count_of(batch.tokens), columns);
    if (Pipe* previous = pass_.peers().previous_stage) {
      backend_.collectives().receive(*previous, residual);
      return residual;
    }
    const Tensor embedded = residual.slice_columns(0, spec_.hidden_size);
    pass_.ranks().embed(*weights_.embedding, spec_.vocabulary_size, embedded);
    if (spec_.embedding_scale != 1) backend_.scale(embedded, spec_.embedding_scale, embedded, /*accumulate=*/false);
    put_given_rows(batch, 0, residual);
    if (weights_.entry) weights_.entry->run(pass_, residual);
    for (int strand = 1; spec_.strands && strand < spec_.strands->count; ++strand) {
      backend_.scale(embedded, 1, spec_.strands->one(residual, strand), /*accumulate=*/false);
    }
    return residual;
  }

  void put_given_rows(const Batch& batch, int layer, Tensor residual) {
    for (const GivenEmbeddings& given : batch.embeddings) {
      if (given.layer != layer) continue;
      const int count = count_of(given.values) / spec_.hidden_size;
      ESTAFET_CHECK(count * spec_.hidden_size == count_of(given.values));
      ESTAFET_CHECK(given.row >= 0 && given.row + count <= residual.rows);
      const Tensor rows = residual.slice_columns(0, spec_.hidden_size).slice_rows(given.row, count);
      if (layer == 0) {
        backend_.upload(given.values.data(), rows);
        continue;
      }
      const Tensor added = pass_.buffer(count, spec_.hidden_size);
      backend_.upload(given.values.data(), added);
      backend_.scale(added, 1, rows, /*accumulate=*/true);
      slots_.release_unkept();
    }
  }

  Tensor output_rows_of(const Batch& batch, Tensor all) {
    const Tensor outputs = pass_.buffer(count_of(batch.output_rows), all.columns);
    backend_.gather_outputs(all, outputs);
    return outputs;
  }

  DecoderSpec spec_;
  DecoderWeights weights_;
  Backend& backend_;
  BufferSlots slots_;
  Pass pass_;
  Range own_layers_;
  ResidualReader* reader_;
  Tensor outputs_;  // the final norm's input, for the last step's output rows
};

}  // namespace

std::unique_ptr<Model> make_decoder(const DecoderSpec& spec, DecoderWeights weights, Backend& backend,
                                    const Sharding& sharding, const Peers& peers, ResidualReader* reader) {
  return std::make_unique<Decoder>(spec, std::move(weights), backend, sharding, peers, reader);
}

}  // namespace estafet
