#include "checkpoint/gguf/tensor_rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include "base/strings.h"

namespace estafet::gguf {
namespace {

using enum Slice;
using enum Shuffle;

constexpr auto kOuterRules = std::to_array<TensorRule>({
    {"model.embed_tokens.", "token_embd."},
    {"model.norm.", "output_norm."},
    {"lm_head.", "output."},
    {"backbone.embeddings.", "token_embd."},
    {"backbone.norm_f.", "output_norm."},
    {"transformer.wte.", "token_embd."},
    {"transformer.wpe.", "position_embd."},
    {"transformer.ln_f.", "output_norm."},
    {"model.embedding_norm.", "token_embd_norm."},
    {"model.embed_tokens_per_layer.", "per_layer_token_embd."},
    {"model.per_layer_model_projection.", "per_layer_model_proj."},
    {"model.per_layer_projection_norm.", "per_layer_proj_norm."},
    {"model.hc_head_fn", "output_hc_fn.weight"},
    {"model.hc_head_base", "output_hc_base.weight"},
    {"model.hc_head_scale", "output_hc_scale.weight"},
    {"model.hyper_connection_mixer.hc_norm.", "output_hc_norm."},
    {"model.hyper_connection_mixer.input_mix_weight_down.", "output_hc_down."},
    {"model.hyper_connection_mixer.input_mix_weight_up.", "output_hc_up."},
    {"ple.ple_embedding.ngram_embedding.", "per_layer_token_embd."},  // of the one layer that has it
});

constexpr auto kLayerRules = std::to_array<TensorRule>({
    // Norms
    {"input_layernorm.", "attn_norm."},
    {"operator_norm.", "attn_norm."},
    {"norm.", "attn_norm."},
    {"ln_1.", "attn_norm."},
    {"ln_2.", "ffn_norm."},
    {"post_self_attn_layernorm.", "post_attention_norm."},
    {"post_mlp_layernorm.", "post_ffw_norm."},
    {"post_attention_layernorm.", "ffn_norm.", kAll, kNone, "glm4"},
    {"post_attention_layernorm.", "post_attention_norm."},
    {"post_attention_layernorm.", "ffn_norm."},
    {"pre_feedforward_layernorm.", "ffn_norm."},
    {"ffn_norm.", "ffn_norm."},
    {"post_feedforward_layernorm.", "post_ffw_norm."},
    // Attention
    {"self_attn.q_proj.", "attn_q.", kAll, kRopePairs},
    {"self_attn.k_proj.", "attn_k.", kAll, kRopePairs},
    {"self_attn.v_proj.", "attn_v."},
    {"self_attn.q_proj.", "attn_qkv.", kFirst, kRopePairs},
    {"self_attn.k_proj.", "attn_qkv.", kNextToLast, kRopePairs},
    {"self_attn.v_proj.", "attn_qkv.", kLast},
    {"self_attn.qkv_proj.", "attn_qkv."},
    {"attn.c_attn.", "attn_qkv."},
    {"attn.c_proj.", "attn_output."},
    {"self_attn.o_proj.", "attn_output."},
    {"self_attn.out_proj.", "attn_output."},
    {"self_attn.q_norm.", "attn_q_norm."},
    {"self_attn.k_norm.", "attn_k_norm."},
    {"self_attn.q_layernorm.", "attn_q_norm."},
    {"self_attn.k_layernorm.", "attn_k_norm."},
    {"self_attn.sinks", "attn_sinks.weight"},
    // Latent attention
    {"self_attn.q_a_proj.", "attn_q_a."},
    {"self_attn.q_a_layernorm.", "attn_q_a_norm."},
    {"self_attn.q_b_proj.", "attn_q_b."},
    {"self_attn.kv_a_proj_with_mqa.", "attn_kv_a_mqa."},
    {"self_attn.kv_a_layernorm.", "attn_kv_a_norm."},
    {"self_attn.kv_b_proj.", "attn_kv_b."},
    {"self_attn.k_b_proj.", "attn_k_b."},
    {"self_attn.v_b_proj.", "attn_v_b."},
    // Compressed attention
    {"self_attn.q_a_norm.", "attn_q_a_norm."},
    {"self_attn.kv_proj.", "attn_kv."},
    {"self_attn.kv_norm.", "attn_kv_a_norm."},
    {"self_attn.o_a_proj.", "attn_output_a."},
    {"self_attn.o_b_proj.", "attn_output_b."},
    {"self_attn.compressor.kv_proj.", "attn_compressor_kv."},
    {"self_attn.compressor.gate_proj.", "attn_compressor_gate."},
    {"self_attn.compressor.kv_norm.", "attn_compressor_norm."},
    {"self_attn.compressor.ape", "attn_compressor_ape.weight"},
    // Indexers
    {"self_attn.indexer.compressor.kv_proj.", "indexer_compressor_kv."},
    {"self_attn.indexer.compressor.gate_proj.", "indexer_compressor_gate."},
    {"self_attn.indexer.compressor.kv_norm.", "indexer_compressor_norm."},
    {"self_attn.indexer.compressor.ape", "indexer_compressor_ape.weight"},
    {"self_attn.indexer.index_kpool_compress_gate", "indexer_compressor_gate.weight"},
    {"self_attn.indexer.index_kpool_compress_ape", "indexer_compressor_ape.weight"},
    {"self_attn.indexer.q_proj.", "indexer.q_proj."},
    {"self_attn.indexer.k_proj.", "indexer.k_proj."},
    {"self_attn.indexer.q_norm.", "indexer.q_norm."},
    {"self_attn.indexer.q_layernorm.", "indexer.q_norm."},
    {"self_attn.indexer.k_layernorm.", "indexer.k_norm."},
    {"self_attn.indexer.wq_b.", "indexer.attn_q_b."},
    {"self_attn.indexer.wk.", "indexer.attn_k."},
    {"self_attn.indexer.k_norm.", "indexer.k_norm."},
    {"self_attn.indexer.weights_proj.", "indexer.proj."},
    // MLPs and mixtures
    {"mlp.gate_proj.", "ffn_gate."},
    {"mlp.up_proj.", "ffn_up."},
    {"mlp.gate_up_proj.", "ffn_up."},
    {"mlp.down_proj.", "ffn_down."},
    {"mlp.gate.e_score_correction_bias", "exp_probs_b.bias"},
    {"mlp.gate.tid2eid", "ffn_gate_tid2eid.weight"},
    {"mlp.gate.", "ffn_gate_inp."},
    {"mlp.experts.#.gate_proj.", "ffn_gate_exps.", kExpert},
    {"mlp.experts.#.up_proj.", "ffn_up_exps.", kExpert},
    {"mlp.experts.#.gate_proj.", "ffn_gate_up_exps.", kExpertGate},
    {"mlp.experts.#.up_proj.", "ffn_gate_up_exps.", kExpertUp},
    {"mlp.experts.#.down_proj.", "ffn_down_exps.", kExpert},
    {"mlp.shared_experts.gate_proj.", "ffn_gate_shexp."},
    {"mlp.shared_experts.up_proj.", "ffn_up_shexp."},
    {"mlp.shared_experts.down_proj.", "ffn_down_shexp."},
    {"mlp.shared_expert_gate.", "ffn_gate_inp_shexp."},
    {"mlp.fc1_latent_proj.", "ffn_latent_down."},
    {"mlp.fc2_latent_proj.", "ffn_latent_up."},
    // Delta nets
    {"linear_attn.in_proj_qkv.", "attn_qkv.", kAll, kTiledValues},
    {"linear_attn.in_proj_z.", "attn_gate.", kAll, kTiledValues},
    {"linear_attn.in_proj_qkv.", "attn_qkv_gate.", kFirst, kTiledValues},
    {"linear_attn.in_proj_z.", "attn_qkv_gate.", kLast, kTiledValues},
    {"linear_attn.in_proj_b.", "ssm_beta.", kAll, kTiledHeads},
    {"linear_attn.in_proj_a.", "ssm_alpha.", kAll, kTiledHeads},
    {"linear_attn.in_proj_b.", "ssm_beta_alpha.", kFirst, kTiledHeads},
    {"linear_attn.in_proj_a.", "ssm_beta_alpha.", kLast, kTiledHeads},
    {"linear_attn.in_proj_b.", "ssm_ba.", kFirst, kByKeyHead},
    {"linear_attn.in_proj_a.", "ssm_ba.", kLast, kByKeyHead},
    {"linear_attn.in_proj_qkvz.", "ssm_in."},
    {"linear_attn.in_proj_ba.", "ssm_ba."},
    {"linear_attn.conv1d.", "ssm_conv1d.", kAll, kTiledValues},
    {"linear_attn.A_log", "ssm_a", kAll, kTiledHeads},
    {"linear_attn.dt_bias", "ssm_dt.bias", kAll, kTiledHeads},
    {"linear_attn.norm.", "ssm_norm."},
    {"linear_attn.out_proj.", "ssm_out.", kAll, kTiledInputs},
    // KDA
    {"self_attn.q_conv1d.", "ssm_conv1d_q."},
    {"self_attn.k_conv1d.", "ssm_conv1d_k."},
    {"self_attn.v_conv1d.", "ssm_conv1d_v."},
    {"self_attn.f_a_proj.", "ssm_f_a."},
    {"self_attn.f_b_proj.", "ssm_f_b."},
    {"self_attn.g_a_proj.", "ssm_g_a."},
    {"self_attn.g_b_proj.", "ssm_g_b."},
    {"self_attn.b_proj.", "ssm_beta."},
    {"self_attn.A_log", "ssm_a"},
    {"self_attn.dt_bias", "ssm_dt.bias"},
    {"self_attn.o_norm.", "ssm_norm."},
    // Mamba2
    {"mamba.in_proj.", "ssm_in."},
    {"mamba.conv1d.", "ssm_conv1d."},
    {"mamba.A_log", "ssm_a"},
    {"mamba.D", "ssm_d"},
    {"mamba.dt_bias", "ssm_dt.bias"},
    {"mamba.norm.", "ssm_norm."},
    {"mamba.out_proj.", "ssm_out."},
    // Short convolutions
    {"conv.in_proj.", "shortconv.in_proj."},
    {"conv.conv.", "shortconv.conv."},
    {"conv.out_proj.", "shortconv.out_proj."},
    // Hyper-connections
    {"hc_attn_fn", "hc_attn_fn.weight"},
    {"hc_attn_base", "hc_attn_base.weight"},
    {"hc_attn_scale", "hc_attn_scale.weight"},
    {"hc_ffn_fn", "hc_ffn_fn.weight"},
    {"hc_ffn_base", "hc_ffn_base.weight"},
    {"hc_ffn_scale", "hc_ffn_scale.weight"},
    {"attn_hyper_connection.hc_norm.", "hc_attn_norm."},
    {"attn_hyper_connection.input_mix_weight_up.", "hc_attn_up."},
    {"attn_hyper_connection.input_mix_weight_down.", "hc_attn_down."},
    {"attn_hyper_connection.block_inject_weight.", "hc_attn_inject."},
    {"attn_hyper_connection.input_mix_weight_down.", "hc_attn_down_inject.", kFirst},
    {"attn_hyper_connection.block_inject_weight.", "hc_attn_down_inject.", kLast},
    {"mlp_hyper_connection.hc_norm.", "hc_ffn_norm."},
    {"mlp_hyper_connection.input_mix_weight_up.", "hc_ffn_up."},
    {"mlp_hyper_connection.input_mix_weight_down.", "hc_ffn_down."},
    {"mlp_hyper_connection.block_inject_weight.", "hc_ffn_inject."},
    {"mlp_hyper_connection.input_mix_weight_down.", "hc_ffn_down_inject.", kFirst},
    {"mlp_hyper_connection.block_inject_weight.", "hc_ffn_down_inject.", kLast},
    // N-grams
    {"ple.key_proj.", "ple_key."},
    {"ple.value_proj.", "ple_value."},
    {"ple.norm_key.", "ple_norm_key."},
    {"ple.norm_query.", "ple_norm_query."},
    {"ple.norm_conv.", "ple_norm_conv."},
    {"ple.conv1d.", "ple_conv1d."},
    // Gemma 4
    {"pre_feedforward_layernorm_2.", "pre_ffw_norm_2."},
    {"post_feedforward_layernorm_1.", "post_ffw_norm_1."},
    {"post_feedforward_layernorm_2.", "post_ffw_norm_2."},
    {"mlp.router.scale", "ffn_gate_inp.scale"},
    {"mlp.router.per_expert_scale", "ffn_down_exps.scale"},
    {"per_layer_input_gate.", "inp_gate."},
    {"per_layer_projection.", "proj."},
    {"post_per_layer_input_norm.", "post_norm."},
    {"layer_scalar", "layer_output_scale.weight"},
});

constexpr auto kListsInKeys = std::to_array<std::pair<std::string_view, std::string_view>>({
    {".ple_embedding.layer_multipliers", "ple.layer_multipliers"},
    {".ple_embedding.ngram_heads_vocab_sizes", "ple.head_vocab_sizes"},
    {".ple_embedding.ngram_heads_offsets", "ple.head_offsets"},
});

// What some families call the modules of these rules.
constexpr auto kModuleSynonyms = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"", ""},
    {"feed_forward.", "mlp."},
    {"shared_mlp.", "mlp."},
    {"mixer.", "mlp."},
    {"mixer.", "self_attn."},
    {"mixer.", "mamba."},
});

// Puts # in place of the number that follows `mark`, and returns that number.
std::optional<int> take_number(std::string& name, std::string_view mark) {
  const size_t found = name.find(mark);
  if (found == std::string::npos) return {};
  const size_t start = found + mark.size();
  const size_t length = name.find('.', start) - start;
  const std::optional<int> number = parse_exactly<int>(name.substr(start, length));
  if (number) name.replace(start, length, "#");
  return number;
}

void add_matches(std::span<const TensorRule> rules, std::string_view name, const TensorMatch& start,
                 std::vector<TensorMatch>& matches) {
  for (const TensorRule& rule : rules) {
    if (!name.starts_with(rule.model)) continue;
    const std::string_view member = name.substr(rule.model.size());
    if (rule.model.ends_with('.') ? member == "weight" || member == "bias" : member.empty()) {
      matches.push_back({fmt::format("{}{}{}", start.name, rule.stored, member), &rule, start.expert});
    }
  }
}

std::vector<TensorMatch> possible_tensors(std::string name) {
  std::vector<TensorMatch> matches;
  const std::optional<int> layer = take_number(name, name.starts_with("transformer.") ? ".h." : ".layers.");
  if (layer) name.erase(0, name.find('#') + 2);
  add_matches(kOuterRules, name, {}, matches);
  if (!layer) return matches;
  const TensorMatch start{.name = fmt::format("blk.{}.", *layer), .expert = take_number(name, ".experts.").value_or(0)};
  for (const auto& [synonym, module] : kModuleSynonyms) {
    if (!name.starts_with(synonym)) continue;
    add_matches(kLayerRules, std::string(module).append(name, synonym.size()), start, matches);
  }
  return matches;
}

}  // namespace

std::optional<TensorMatch> find_stored_tensor(const File& file, std::string_view model_name) {
  for (TensorMatch& tensor : possible_tensors(std::string(model_name))) {
    const std::string_view only = tensor.rule->architecture;
    if (!only.empty() && file.metadata().text("general.architecture") != only) continue;
    if (file.tensors().contains(tensor.name)) return std::move(tensor);
  }
  return {};
}

std::optional<std::string_view> find_stored_key(std::string_view model_name) {
  for (const auto& [ending, key] : kListsInKeys) {
    if (model_name.ends_with(ending)) return key;
  }
  return {};
}

std::string usual_stored_name(std::string_view model_name) {
  const std::vector<TensorMatch> tensors = possible_tensors(std::string(model_name));
  const auto usual = std::ranges::find_if(tensors, [](const auto& each) { return each.rule->architecture.empty(); });
  return usual == tensors.end() ? std::string(model_name) : usual->name;
}

}  // namespace estafet::gguf
