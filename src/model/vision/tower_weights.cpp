#include "model/vision/tower_weights.h"

#include <string>
#include <utility>

#include "model/loading/sources.h"
#include "model/vision/patches.h"

namespace estafet {
namespace {

// What differs between the names of SigLIP's layers and Qwen's.
struct TowerNames {
  const char* layers;
  const char* attention_norm;
  const char* fused_inputs;  // null if they are three
  const char* attention_output;
  const char* mlp_norm;
  const char* up;
  const char* down;
};

constexpr TowerNames kSiglipNames{"encoder.layers", "layer_norm1", nullptr,  "self_attn.out_proj",
                                  "layer_norm2",    "mlp.fc1",     "mlp.fc2"};
constexpr TowerNames kQwenTowerNames{"blocks", "norm1",          "attn.qkv",      "attn.proj",
                                     "norm2",  "mlp.linear_fc1", "mlp.linear_fc2"};

class TowerLoader {
 public:
  TowerLoader(const VisionConfig& config, const Loader& root)
      : config_(config), tower_(config.tower), size_(tower_.hidden_size), root_(root) {}

  TowerWeights smolvlm() const {
    TowerWeights weights = siglip(root_.under("model.vision_model"));
    const RowSelection rows = all_rows("model.connector.modality_projection.proj", config_.output_size);
    weights.merger.output = unrounded(root_.sources({rows}, merged_size()));
    return weights;
  }

  TowerWeights gemma() const {
    TowerWeights weights = siglip(root_.under(root_.spelling(
        {"vision_tower.vision_model", "vision_tower", "model.vision_tower.vision_model", "model.vision_tower"},
        ".post_layernorm.weight")));
    const Loader at = root_.under(
        root_.spelling({"multi_modal_projector", "model.multi_modal_projector"}, ".mm_soft_emb_norm.weight"));
    weights.merger.averages = true;
    weights.merger.token_norm = at.norm("mm_soft_emb_norm", size_, {.epsilon = tower_.epsilon, .offset = 1});
    weights.merger.output =
        unrounded({.weights = {transposed(at.tensor("mm_input_projection_weight", {size_, config_.output_size}))}});
    return weights;
  }

  TowerWeights qwen() const {
    const Loader at = root_.under(root_.spelling({"model.visual", "visual"}, ".pos_embed.weight"));
    const int side = tower_.patch_size;
    TowerWeights weights{
        .patch_embedding = patch_embedding(
            at.tensor("patch_embed.proj.weight", {size_, Picture::kChannels, tower_.frames, side, side}),
            at.tensor("patch_embed.proj.bias", {size_})),
        .positions = position_table(at, "pos_embed.weight"),
        .layers = layers(at, kQwenTowerNames),
        .merger = qwen_merger(at.under("merger"), /*norms_patches=*/true)};
    for (int index = 0; index < count_of(tower_.deep_layers); ++index) {
      const Loader deep = at.under(fmt::format("deepstack_merger_list.{}", index));
      weights.deep_mergers.push_back(qwen_merger(deep, /*norms_patches=*/false));
    }
    return weights;
  }

 private:
  int merged_size() const { return size_ * tower_.merge * tower_.merge; }

  std::unique_ptr<Linear> unrounded(LinearSource source) const {
    source.exact = true;
    return root_.linear(source);
  }

  std::unique_ptr<Linear> biased(const Loader& at, const std::string& name, int outputs, int inputs,
                                 const Gating* gelu = nullptr) const {
    LinearSource source = at.sources({all_rows(name, outputs)}, inputs, /*bias=*/true);
    if (gelu != nullptr) {
      source.gating = *gelu;
      source.activation = Activation::kSmooth;
    }
    return unrounded(std::move(source));
  }

  std::unique_ptr<Norm> layer_norm(const Loader& at, std::string_view name, int size) const {
    return at.norm(name, size, {.epsilon = tower_.epsilon, .kind = NormKind::kBiasedLayer});
  }

  // A convolution whose windows do not overlap is a product with a row for each output.
  std::unique_ptr<Linear> patch_embedding(const TensorSource& kernels, const TensorSource& biases) const {
    const auto read = [kernels, lines = kernels.rows / size_](int64_t first, int64_t count, void* destination) {
      kernels.read_rows(first * lines, count * lines, destination);
    };
    return unrounded(
        {.weights = {TensorSource{kernels.dtype, size_, Patches::values_of_each(tower_), read}}, .biases = {biases}});
  }

  TensorSource position_table(const Loader& at, std::string_view name) const {
    return at.tensor(name, {tower_.table_side * tower_.table_side, size_});
  }

  std::unique_ptr<Linear> attention_inputs(const Loader& at, const TowerNames& names) const {
    if (names.fused_inputs != nullptr) return biased(at, names.fused_inputs, 3 * size_, size_);
    return unrounded(at.under("self_attn")
                         .sources({all_rows("q_proj", size_), all_rows("k_proj", size_), all_rows("v_proj", size_)},
                                  size_, /*bias=*/true));
  }

  std::vector<TowerLayer> layers(const Loader& body, const TowerNames& names) const {
    std::vector<TowerLayer> all;
    all.reserve(tower_.layers);
    for (int layer = 0; layer < tower_.layers; ++layer) {
      const Loader at = body.under(fmt::format("{}.{}", names.layers, layer));
      all.push_back({layer_norm(at, names.attention_norm, size_), attention_inputs(at, names),
                     biased(at, names.attention_output, size_, size_), layer_norm(at, names.mlp_norm, size_),
                     biased(at, names.up, tower_.mlp_size, size_, tower_.exact_gelu ? &kExactGeluGating : &kGeluGating),
                     biased(at, names.down, size_, tower_.mlp_size)});
    }
    return all;
  }

  TowerWeights siglip(const Loader& at) const {
    const int side = tower_.patch_size;
    return {.patch_embedding =
                patch_embedding(at.tensor("embeddings.patch_embedding.weight", {size_, Picture::kChannels, side, side}),
                                at.tensor("embeddings.patch_embedding.bias", {size_})),
            .positions = position_table(at, "embeddings.position_embedding.weight"),
            .layers = layers(at, kSiglipNames),
            .merger = {.patch_norm = layer_norm(at, "post_layernorm", size_)}};
  }

  Merger qwen_merger(const Loader& at, bool norms_patches) const {
    Merger merger{.hidden = biased(at, "linear_fc1", merged_size(), merged_size(), &kExactGeluGating),
                  .output = biased(at, "linear_fc2", config_.output_size, merged_size())};
    (norms_patches ? merger.patch_norm : merger.token_norm) =
        layer_norm(at, "norm", norms_patches ? size_ : merged_size());
    return merger;
  }

  const VisionConfig& config_;
  const TowerConfig& tower_;
  int size_;
  const Loader& root_;
};

}  // namespace

TowerWeights load_tower_weights(const VisionConfig& config, const Loader& loader) {
  const TowerLoader tower(config, loader);
  if (config.family == VisionFamily::kSmolVlm) return tower.smolvlm();
  return config.family == VisionFamily::kGemma3 ? tower.gemma() : tower.qwen();
}

}  // namespace estafet
