#include "model/decoder.h"

#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "model/layers/gated_mlp.h"
#include "model/layers/loader.h"
#include "model/layers/self_attention.h"
#include "model/layers/slots.h"

namespace estafet {
namespace {

class Decoder final : public Model {
 public:
  Decoder(const DecoderSpec& spec, Weights& weights, Backend& backend)
      : backend_(backend),
        vocabulary_size_(spec.vocabulary_size),
        hidden_size_(spec.hidden_size),
        rope_(backend.load_rope(spec.rope.inverse_frequencies, spec.rope.scale)) {
    const Loader loader(weights, backend);
    const auto table = [&](const char* name) {
      return loader.linear({{name, vocabulary_size_, /*sensitive=*/true}}, hidden_size_, false);
    };
    // Of two tied tensors, a checkpoint may have kept either.
    const bool head_only =
        spec.tied_embeddings && !weights.contains("model.embed_tokens.weight") && weights.contains("lm_head.weight");
    embedding_ = table(head_only ? "lm_head" : "model.embed_tokens");
    head_ = spec.tied_embeddings ? embedding_ : table("lm_head");
    final_norm_ = loader.norm("model.norm", hidden_size_, spec.norm_epsilon);
    for (int layer = 0; layer < spec.layers(); ++layer) {
      const Loader at_layer = loader.under("model.layers." + std::to_string(layer));
      layers_.push_back({SelfAttention(at_layer, spec, layer), GatedMlp(at_layer, spec)});
    }
  }

  int vocabulary_size() const override { return vocabulary_size_; }

  std::vector<Part> cache_parts() const override {
    std::vector<Part> parts;
    for (const Layer& layer : layers_) {
      for (Part& part : backend_.cache_parts(layer.attention.shape())) parts.push_back(std::move(part));
    }
    return parts;
  }

  CacheMemory& allocate_cache(const PageGeometry& geometry) override {
    return backend_.allocate_cache(cache_parts(), geometry);
  }

  bool forward(const Batch& batch, const LayerObserver& observer) override {
    backend_.plan(batch);
    Tensor residual = backend_.buffer(kResidualSlot, count_of(batch.tokens), hidden_size_);
    backend_.embed(*embedding_, residual);
    for (int index = 0; index < count_of(layers_); ++index) {
      const auto& [attention, mlp] = layers_[index];
      Tensor queries = attention.write_cache(backend_, *rope_, residual);
      if (observer) {
        backend_.synchronize();
        if (!observer(index)) return false;
      }
      // Nothing reads the last layer's result for a token that yields no logits.
      const Rows rows = index + 1 == count_of(layers_) ? Rows::kOutputs : Rows::kAll;
      if (rows == Rows::kOutputs) {
        queries = output_rows(batch, queries, kOutputQuerySlot);
        residual = output_rows(batch, residual, kOutputResidualSlot);
      }
      attention.attend_and_add(backend_, rows, queries, residual);
      mlp.add(backend_, residual);
    }
    backend_.synchronize();
    outputs_ = residual;
    return true;
  }

  std::span<float> logits(Range outputs) override {
    ESTAFET_CHECK(outputs.begin >= 0 && outputs.end <= outputs_.rows && outputs.size() <= kMaxLogitRows);
    return backend_.logits(*head_, final_norm_.get(), outputs_.slice_rows(outputs.begin, outputs.size()));
  }

  void for_each_on_host(int count, const std::function<void(int)>& task) override {
    backend_.for_each_on_host(count, task);
  }

 private:
  struct Layer {
    SelfAttention attention;
    GatedMlp mlp;
  };

  Tensor output_rows(const Batch& batch, Tensor all, Slot slot) {
    const Tensor gathered = backend_.buffer(slot, count_of(batch.output_rows), all.columns);
    backend_.gather_outputs(all, gathered);
    return gathered;
  }

  Backend& backend_;
  int vocabulary_size_;
  int hidden_size_;
  std::unique_ptr<Rope> rope_;
  std::shared_ptr<Linear> embedding_;
  std::shared_ptr<Linear> head_;  // the embedding, if they are tied
  std::unique_ptr<Norm> final_norm_;
  std::vector<Layer> layers_;
  Tensor outputs_;  // the last step's residual, for its output rows
};

}  // namespace

std::unique_ptr<Model> load_decoder(const DecoderSpec& spec, Weights& weights, Backend& backend) {
  return std::make_unique<Decoder>(spec, weights, backend);
}

}  // namespace estafet
