#include "model/drafters/headed_model.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <utility>

#include "backend/collective_ops.h"
#include "base/error.h"
#include "base/hash.h"
#include "cache/part.h"
#include "model/decoder.h"

namespace estafet {
namespace {

// Runs a decoder, gathers the states that the head reads on their way through the stages, and has the head write its
// rows at the end of each forward pass.
class HeadedModel final : public Model, private ResidualReader, private DraftHead {
 public:
  HeadedModel(LoadedDecoder decoder, std::unique_ptr<HeadNetwork> head, std::string identity, Backend& backend,
              const Peers& peers)
      : head_(std::move(head)),
        identity_(std::move(identity)),
        backend_(backend),
        hidden_size_(decoder.spec.hidden_size),
        own_layers_(decoder.record.sharding.stage.share_of(decoder.spec.layers)),
        tensor_(decoder.record.sharding.tensor),
        peers_(peers),
        decoder_(
            make_decoder(decoder.spec, std::move(decoder.weights), backend, decoder.record.sharding, peers, this)) {
    const auto keeps_all = [](const PartShare& share) { return share.part.retention == Retention::kAll; };
    if (std::ranges::none_of(decoder_->cache_parts(), keeps_all)) {
      fail(ErrorKind::kUnsupported,
           "a drafting head needs a model with a layer of full attention, and this {} has none",
           decoder.family.architecture);
    }
  }

  int vocabulary_size() const override { return decoder_->vocabulary_size(); }

  std::vector<PartShare> cache_parts() const override {
    std::vector<PartShare> shares = decoder_->cache_parts();
    for (PartShare& share : head_->cache_parts(backend_)) {
      ESTAFET_CHECK(share.part.retention != Retention::kState);
      mark_as_drafters(share.part, identity_);
      if (peers_.next_stage != nullptr) share.heads = {};
      shares.push_back(std::move(share));
    }
    return shares;
  }

  CacheMemory& allocate_cache(const PageGeometry& geometry) override {
    return backend_.allocate_cache(cache_parts(), geometry);
  }

  StepQueue& queue() override { return backend_; }

  bool forward(const Batch& batch, const LayerObserver& observer) override {
    if (!decoder_->forward(batch, observer)) return false;
    if (peers_.next_stage == nullptr) {
      Pass pass = head_pass();
      if (tapped_.rows > 0) {
        head_->write_cache(pass, batch.rope_grid.positions.empty() ? batch : as_plain_text(batch), tapped_);
      }
    } else if (const Tensor gathered = tapped_before(own_layers_.end); gathered.columns > 0) {
      backend_.collectives().send(*peers_.next_stage, gathered);
    }
    return true;
  }

  void sample(std::span<const SampleRow> rows) override { decoder_->sample(rows); }
  std::vector<float> hidden_states() override { return decoder_->hidden_states(); }
  DraftHead* draft_head() override { return this; }
  const AdapterSites* adapter_sites() const override { return decoder_->adapter_sites(); }

 private:
  int last_layer() const override { return head_->tapped_layers().back(); }

  void read(int layer, Tensor residual, BufferSlots& slots) override {
    const std::vector<int>& layers = head_->tapped_layers();
    if (layer == own_layers_.begin) {
      slots_ = &slots;
      tapped_ = slots.take(residual.rows, count_of(layers) * hidden_size_);
      slots.keep();
      if (const Tensor earlier = tapped_before(layer); earlier.columns > 0) {
        backend_.collectives().receive(*peers_.previous_stage, earlier);
      }
    }
    for (int index = 0; index < count_of(layers); ++index) {
      if (layers[index] != layer) continue;
      backend_.scale(residual.slice_columns(0, hidden_size_), 1,
                     tapped_.slice_columns(index * hidden_size_, hidden_size_),
                     /*accumulate=*/false);
    }
  }

  std::vector<std::vector<TokenId>> guess(std::span<const GuessRequest> requests) override {
    Pass pass = head_pass();
    return head_->guess(pass, requests);
  }

  Tensor tapped_before(int layer) const {
    const std::vector<int>& layers = head_->tapped_layers();
    return tapped_.slice_columns(
        0, static_cast<int>(std::ranges::lower_bound(layers, layer) - layers.begin()) * hidden_size_);
  }

  // A head's own steps use the plain rope, so the rows that it writes in the model's steps must too, also with images.
  const Batch& as_plain_text(const Batch& batch) {
    plain_batch_ = batch;
    plain_batch_.rope_grid = {};
    backend_.plan(plain_batch_);
    return plain_batch_;
  }

  Pass head_pass() const { return {backend_, *slots_, {.tensor = tensor_}, {.tensor = peers_.tensor}}; }

  std::unique_ptr<HeadNetwork> head_;
  std::string identity_;
  Backend& backend_;
  int hidden_size_;
  Range own_layers_;
  Place tensor_;
  Peers peers_;
  std::unique_ptr<Model> decoder_;
  BufferSlots* slots_ = nullptr;  // the decoder's, from its first step on
  Tensor tapped_;
  Batch plain_batch_;
};

LoadRecord record_for_head(Weights& weights, const HeadSource& source, const LoadRecord& model) {
  return {weights, {.tensor = model.sharding.tensor}, model.device, fmt::format("the {} head", name_of(source.method))};
}

std::unique_ptr<HeadNetwork> load_head_network(const Loader& loader, const HeadSource& source,
                                               const LoadedDecoder& decoder) {
  if (decoder.spec.strands) {
    fail(ErrorKind::kUnsupported, "the method {} is not implemented for {}, whose residual has several strands",
         name_of(source.method), decoder.family.architecture);
  }
  const DecoderWeights& weights = decoder.weights;
  const HeadTarget target{decoder.config,    decoder.family, decoder.spec,
                          weights.embedding, weights.head,   weights.final_norm.get()};
  if (source.method == HeadMethod::kMtp) return load_mtp_head(loader, target);
  const ModelConfig& config = source.config.value();
  const HeadMethod declared = declared_head_method(config.settings).value_or(source.method);
  if (declared != source.method) {
    fail(ErrorKind::kInvalid, "{} describes a head for the method {}, not {}", config.settings.origin(),
         name_of(declared), name_of(source.method));
  }
  if (source.method == HeadMethod::kEagle) return load_eagle_head(loader, config, target);
  if (source.method == HeadMethod::kEagle3) return load_eagle3_head(loader, config, target);
  return load_dflash_head(loader, config, target);
}

// A tensor that nothing reads means a variant that is not implemented. It would guess badly, and nothing would say why.
void check_head_tensors_used(const HeadSource& source, const Weights& weights) {
  // The last two are what training compares with.
  constexpr auto kSpare =
      std::to_array<std::string_view>({"d2t", "t2d", "rotary_emb.", "verifier_lm_head.", "verifier_norm."});
  for (const std::string& name : weights.unused()) {
    if (std::ranges::any_of(kSpare, [&](std::string_view piece) { return name.find(piece) != name.npos; })) continue;
    fail(ErrorKind::kUnsupported, "the head of {} has the tensor {}, for which the method {} has no place",
         source.config.value().settings.origin(), name, name_of(source.method));
  }
}

}  // namespace

ModelCost check_head(const HeadSource& source, const LoadedDecoder& decoder) {
  LoadRecord record = record_for_head(decoder.record.weights, source, decoder.record);
  load_head_network(Loader(record, nullptr), source, decoder);
  return std::move(record.cost);
}

std::unique_ptr<Model> make_headed_model(const HeadSource& source, LoadedDecoder decoder, Backend& backend,
                                         const Peers& peers) {
  constexpr size_t kIdentityDigits = 16;
  Weights& weights = source.weights != nullptr ? *source.weights : decoder.record.weights;
  LoadRecord record = record_for_head(weights, source, decoder.record);
  std::unique_ptr<HeadNetwork> head =
      load_head_network(Loader(record, peers.next_stage == nullptr ? &backend : nullptr), source, decoder);
  if (source.method != HeadMethod::kMtp) check_head_tensors_used(source, weights);
  const std::string description = fmt::format("{} {} {} {:016x}", name_of(source.method), record.fingerprint,
                                              fmt::join(head->tapped_layers(), " "), weights.digest());
  return std::make_unique<HeadedModel>(std::move(decoder), std::move(head),
                                       to_hex(sha256(description)).substr(0, kIdentityDigits), backend, peers);
}

}  // namespace estafet
