#include "model/pooling/encoder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "model/settings/common.h"

namespace estafet {
namespace {

// Inputs one after another, without padding.
struct PackedInputs {
  PackedInputs(PoolingInputs inputs, PoolingType type, std::optional<TokenId> padding) {
    for (const PoolingInput* input : inputs) {
      const Range rows{count_of(batch.tokens), count_of(batch.tokens) + count_of(input->tokens)};
      batch.tokens.insert(batch.tokens.end(), input->tokens.begin(), input->tokens.end());
      batch.entries.push_back({.count = rows.size()});
      segments.push_back(rows);
      const int lone = type == PoolingType::kFirst ? rows.begin : rows.end - 1;
      pooled.push_back(type == PoolingType::kMean ? rows : Range{lone, lone + 1});
      types.insert(types.end(), input->types.begin(), input->types.end());
      types.resize(rows.end);
      int next = padding ? *padding + 1 : 0;
      for (const TokenId token : input->tokens) positions.push_back(token == padding ? token : next++);
    }
  }

  Batch batch;
  std::vector<Range> segments;
  std::vector<Range> pooled;  // the rows of each segment whose mean is its vector
  std::vector<int> types;
  std::vector<int> positions;
};

class Encoder final : public PoolingModel {
 public:
  Encoder(EncoderWeights weights, PoolingType type, PoolingHead head, Backend& backend)
      : weights_(std::move(weights)), type_(type), head_(std::move(head)), backend_(backend), slots_(backend) {}

  int output_size() const override { return head_.output_size(); }

  std::optional<std::vector<float>> run(PoolingInputs inputs, const std::function<bool()>& is_wanted) override {
    const PackedInputs packed(inputs, type_, weights_.padding);
    backend_.plan(packed.batch);
    std::optional<std::vector<float>> vectors = forward(packed, is_wanted);
    backend_.finish_step()->wait();
    return vectors;
  }

 private:
  std::optional<std::vector<float>> forward(const PackedInputs& packed, const std::function<bool()>& is_wanted) {
    slots_.release_all();
    Tensor hidden = embed(packed);
    slots_.keep();
    for (const EncoderLayer& layer : weights_.layers) {
      if (!is_wanted()) return std::nullopt;
      slots_.release_unkept();
      Tensor mixed = attend(layer, packed, hidden);
      // After the last attention, nothing reads a row that is not pooled.
      if (&layer == &weights_.layers.back() && type_ != PoolingType::kMean) {
        mixed = pool(packed, mixed);
        hidden = pool(packed, hidden);
      }
      finish(layer, mixed, hidden);
    }
    if (weights_.final_norm) normalize(*weights_.final_norm, hidden);
    return head_.run(backend_, slots_, type_ == PoolingType::kMean ? pool(packed, hidden) : hidden);
  }

  Tensor embed(const PackedInputs& packed) {
    const Tensor hidden = slots_.take(count_of(packed.batch.tokens), weights_.hidden_size);
    backend_.embed(*weights_.words, {0, weights_.vocabulary_size}, hidden);
    if (weights_.types) backend_.encoder().add_rows(*weights_.types, packed.types, hidden);
    if (weights_.positions) backend_.encoder().add_rows(*weights_.positions, packed.positions, hidden);
    normalize(*weights_.embedding_norm, hidden);
    return hidden;
  }

  Tensor attend(const EncoderLayer& layer, const PackedInputs& packed, Tensor hidden) {
    const int size = hidden.columns;
    const Tensor all = slots_.take(hidden.rows, 3 * size);
    backend_.linear(*layer.queries_keys_values, hidden, all, {.input_norm = on_the_way_in(layer.attention_norm)});
    if (layer.rope) {
      backend_.rotate({.head_size = layer.attention.head_size, .rope = layer.rope.get()},
                      all.slice_columns(0, 2 * size));
    }
    const Tensor mixed = slots_.take_product_input(hidden.rows, size);
    backend_.encoder().attend(layer.attention, packed.segments, all.slice_columns(0, size),
                              all.slice_columns(size, size), all.slice_columns(2 * size, size), mixed);
    return mixed;
  }

  void finish(const EncoderLayer& layer, Tensor mixed, Tensor hidden) {
    backend_.linear(*layer.attention_output, mixed, hidden, {.accumulate = true});
    if (weights_.norms_follow) normalize(*layer.attention_norm, hidden);
    const Tensor inner = slots_.take_product_input(hidden.rows, weights_.mlp_size);
    backend_.linear(*layer.inner, hidden, inner, {.input_norm = on_the_way_in(layer.mlp_norm)});
    backend_.linear(*layer.outer, inner, hidden, {.accumulate = true});
    if (weights_.norms_follow) normalize(*layer.mlp_norm, hidden);
  }

  Tensor pool(const PackedInputs& packed, Tensor rows) {
    const Tensor pooled = slots_.take(count_of(packed.pooled), rows.columns, rows.dtype);
    backend_.encoder().average(packed.pooled, rows, pooled);
    return pooled;
  }

  const Norm* on_the_way_in(const std::unique_ptr<Norm>& norm) const {
    return weights_.norms_follow ? nullptr : norm.get();
  }
  void normalize(const Norm& norm, Tensor hidden) { backend_.normalize(norm, hidden, hidden, /*accumulate=*/false); }

  EncoderWeights weights_;
  PoolingType type_;
  PoolingHead head_;
  Backend& backend_;
  BufferSlots slots_;
};

}  // namespace

const EncoderFamily* find_encoder_family(const Settings& settings) {
  constexpr auto kEndings =
      std::to_array<std::string_view>({"Model", "ForMaskedLM", "ForPreTraining", "ForSequenceClassification"});
  static const std::array kLists{bert_encoders(), modern_bert_encoders()};
  const std::vector<std::string> names = settings.texts("architectures");
  for (const std::vector<EncoderFamily>& families : kLists) {
    for (const EncoderFamily& family : families) {
      const auto is_named = [&](std::string_view ending) {
        return std::ranges::count(names, fmt::format("{}{}", family.name, ending)) > 0;
      };
      if (names.empty() ? settings.text("model_type") == family.model_type : std::ranges::any_of(kEndings, is_named)) {
        return &family;
      }
    }
  }
  return nullptr;
}

EncoderWeights read_encoder_shape(const Settings& settings) {
  constexpr int kMostPositions = 1 << 20;
  EncoderWeights weights{.vocabulary_size = settings.required_count("vocab_size", kMaxVocabularySize),
                         .hidden_size = settings.required_count("hidden_size", kMaxHeads * kLargestSegmentHead),
                         .mlp_size = settings.required_count("intermediate_size", kMaxMlpSize),
                         .most_tokens = settings.required_count("max_position_embeddings", kMostPositions)};
  const int heads = settings.required_count("num_attention_heads", kMaxHeads);
  const int size = weights.hidden_size / heads;
  if (heads * size != weights.hidden_size || size % 2 != 0 || size > kLargestSegmentHead) {
    settings.reject("num_attention_heads",
                    fmt::format("it must divide hidden_size {} into heads of an even size, up to {}",
                                weights.hidden_size, kLargestSegmentHead));
  }
  weights.layers.resize(settings.required_count("num_hidden_layers", kMaxLayers));
  for (EncoderLayer& layer : weights.layers) {
    layer.attention = {.heads = heads, .head_size = size, .scale = 1 / std::sqrt(static_cast<float>(size))};
  }
  return weights;
}

Gating read_encoder_activation(const Settings& settings, std::string_view key) {
  settings.require_text(key, {"gelu", "gelu_pytorch_tanh", "gelu_new", "silu", "swish"});
  return settings.text(key).value_or("gelu") == "gelu" ? kExactGeluGating : read_gelu_or_silu(settings, key);
}

std::unique_ptr<PoolingModel> make_encoder(EncoderWeights weights, PoolingType type, PoolingHead head,
                                           Backend& backend) {
  return std::make_unique<Encoder>(std::move(weights), type, std::move(head), backend);
}

}  // namespace estafet
