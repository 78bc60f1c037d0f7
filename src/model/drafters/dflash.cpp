#include <algorithm>
#include <optional>
#include <utility>

#include "model/drafters/head_network.h"
#include "model/drafters/head_settings.h"
#include "model/layers/projection.h"
#include "model/layers/residual/residual_layer.h"

namespace estafet {
namespace {

struct DflashForm {
  std::vector<int> tapped_layers;
  int block_size = 0;
  TokenId mask_token = 0;
  float embedding_scale = 1;
  int first_guess = 1;       // the block's row that guesses the token after the last known one
  std::vector<bool> causal;  // by layer
};

DflashForm read_dflash_form(const Settings& settings, const HeadTarget& target, HeadLayers& layers) {
  const bool speculators = settings.has("speculators_model_type");
  const Settings own = speculators ? settings : settings.object_or_empty("dflash_config");
  own.require_flag("attention_sink_bias", false);
  own.require_flag("use_aux_hidden_state", true);
  own.require_absent("attention_value_scale");
  settings.require_flag("is_neox_style", true);

  const char* tapped_key = speculators ? "aux_hidden_state_layer_ids" : "target_layer_ids";
  DflashForm form{.tapped_layers = read_tapped_layers(own, tapped_key, target, speculators ? 0 : 1),
                  .block_size = own.count("block_size").value_or(settings.count("block_size").value_or(16)),
                  .mask_token = own.integer("mask_token_id").value_or(settings.integer("mask_token_id").value_or(-1)),
                  .embedding_scale =
                      own.positive_float("input_embedding_scale", settings.positive_float("input_embedding_scale", 1)),
                  .first_guess = own.flag("sample_from_anchor").value_or(false) ? 0 : 1};
  if (form.tapped_layers.empty()) own.reject(tapped_key, "it must name the layers that the head reads");
  if (form.mask_token < 0 || form.mask_token >= target.spec.vocabulary_size) {
    own.reject("mask_token_id", "it must be a token of the served model");
  }
  if (form.block_size <= form.first_guess) settings.reject("block_size", "that leaves no room for a guess");

  const std::optional<bool> causal = settings.has("is_causal") ? settings.flag("is_causal") : own.flag("causal");
  const bool windows_are_causal = !speculators || !settings.flag("sliding_window_non_causal").value_or(true);
  const bool all_slide = own.flag("use_swa").value_or(false) && std::ranges::max(layers.windows) == 0;
  form.causal.reserve(layers.windows.size());
  for (int& window : layers.windows) {
    form.causal.push_back(causal.value_or(window > 0 && windows_are_causal));
    if (window == 0 && !all_slide) continue;
    window = own.has("swa_window_size") ? own.required_count("swa_window_size")
                                        : layers.settings.required_count("sliding_window");
  }
  return form;
}

// The model's states become each layer's keys and values, at their own positions. One pass over the last token and
// some mask tokens then guesses a whole block.
class DflashHead final : public HeadNetwork {
 public:
  DflashHead(const Loader& loader, const HeadLayers& layers, DflashForm form, const HeadTarget& target)
      : form_(std::move(form)),
        hidden_size_(layers.spec.hidden_size),
        vocabulary_(loader, target, hidden_size_, layers.guessable_tokens),
        projection_(loader, "fc", hidden_size_, count_of(form_.tapped_layers) * target.spec.hidden_size),
        context_norm_(loader.norm("hidden_norm", hidden_size_, layers.spec.norm)),
        final_norm_(loader.norm("norm", hidden_size_, layers.spec.norm)) {
    for (int index = 0; index < layers.spec.layers; ++index) {
      const Loader at = loader.under(fmt::format("layers.{}", index));
      AttentionSpec attention = layers.attention;
      attention.window = layers.windows[index];
      Blocks blocks =
          BlockPlans{plan_self_attention(attention), plan_mlp(layers.mlp)}.load(at, target.spec.layers + index);
      mixers_.push_back(blocks.mixer.get());
      layers_.push_back(make_residual_layer({at.norm("input_layernorm", hidden_size_, layers.spec.norm)},
                                            {at.norm("post_attention_layernorm", hidden_size_, layers.spec.norm)},
                                            std::move(blocks)));
    }
  }

  const std::vector<int>& tapped_layers() const override { return form_.tapped_layers; }

  std::vector<PartShare> cache_parts(const Backend& backend) const override {
    std::vector<PartShare> shares;
    for (const Mixer* mixer : mixers_) std::ranges::move(mixer->cache_parts(backend), std::back_inserter(shares));
    return shares;
  }

  void write_cache(Pass& pass, const Batch& /*batch*/, Tensor tapped) override {
    const Tensor context = pass.buffer(tapped.rows, hidden_size_);
    pass.slots().keep();
    projection_.run(pass, {tapped}, {context});
    for (const Mixer* mixer : mixers_) {
      pass.slots().release_unkept();
      mixer->write_cache(pass, {context, context_norm_.get()});
    }
  }

  // The block is whole however few guesses are wanted, since its tokens see each other.
  std::vector<std::vector<TokenId>> guess(Pass& pass, std::span<const GuessRequest> requests) const override {
    HeadStep step;
    std::vector<std::vector<TokenId>> drafts(requests.size());
    std::vector<SampleRow> rows;
    for (size_t index = 0; index < requests.size(); ++index) {
      const auto& [history, pages, guesses] = requests[index];
      std::vector<TokenId> block(std::min(form_.block_size, pages.rows_ahead - 1 + form_.first_guess),
                                 form_.mask_token);
      block.front() = history.settled.back();
      // Until they are known, the guesses before a row only tell the sampler its position.
      std::vector<TokenId>& draft = drafts[index];
      draft.assign(std::min(guesses, count_of(block) - form_.first_guess), block.front());
      for (int guess = 0; guess < count_of(draft); ++guess) {
        step.batch.output_rows.push_back(count_of(step.batch.tokens) + form_.first_guess + guess);
        rows.emplace_back(history).pending = std::span(draft).first(guess);
      }
      step.add(pages, count_of(history.settled) - 1, block);
    }
    Batch seeing_ahead = step.batch;
    for (BatchEntry& entry : seeing_ahead.entries) entry.sees_ahead = true;
    const Tensor states = run_block(pass, step.batch, seeing_ahead);
    const std::vector<TokenId> tokens = vocabulary_.choose(pass, states, std::move(rows));
    for (auto next = tokens.begin(); std::vector<TokenId>& draft : drafts) {
      for (TokenId& token : draft) token = *next++;
    }
    return drafts;
  }

 private:
  void embed(Pass& pass, Tensor residual) const {
    vocabulary_.embed(pass, residual);
    if (form_.embedding_scale != 1) {
      pass.backend().scale(residual, form_.embedding_scale, residual, /*accumulate=*/false);
    }
  }

  // Returns the states of the output rows.
  Tensor run_block(Pass& pass, const Batch& causal, const Batch& seeing_ahead) const {
    Backend& backend = pass.backend();
    pass.slots().release_all();
    const Tensor residual = pass.buffer(count_of(causal.tokens), hidden_size_);
    pass.slots().keep();
    for (size_t index = 0; index < layers_.size(); ++index) {
      if (index == 0 || form_.causal[index] != form_.causal[index - 1]) {
        backend.plan(form_.causal[index] ? causal : seeing_ahead);
      }
      if (index == 0) embed(pass, residual);
      pass.slots().release_unkept();
      layers_[index]->finish(pass, layers_[index]->write_cache(pass, residual), residual);
    }
    pass.slots().release_unkept();
    const Tensor states = pass.buffer(count_of(causal.output_rows), hidden_size_);
    backend.gather_outputs(residual, states);
    backend.normalize(*final_norm_, states, states, /*accumulate=*/false);
    return states;
  }

  DflashForm form_;
  int hidden_size_;
  HeadVocabulary vocabulary_;
  Projection projection_;
  std::unique_ptr<Norm> context_norm_;
  std::unique_ptr<Norm> final_norm_;
  std::vector<std::unique_ptr<Layer>> layers_;
  std::vector<const Mixer*> mixers_;  // the layers'
};

}  // namespace

std::unique_ptr<HeadNetwork> load_dflash_head(const Loader& loader, const ModelConfig& config,
                                              const HeadTarget& target) {
  HeadLayers layers = read_head_layers(config, target);
  // Its layers are Qwen3's, also where the config is copied from a Llama.
  layers.attention.head_norms = layers.spec.norm;
  DflashForm form = read_dflash_form(config.settings, target, layers);
  return std::make_unique<DflashHead>(loader, layers, std::move(form), target);
}

}  // namespace estafet
