"""Each family's config.json, with dummy weights: what is refused, and what is derived."""

import copy
import json
import math

import pytest
import torch
from transformers import AutoConfig

from families.deepseek import V2, V3, V32
from families.dense import FAMILIES as DENSE
from families.gemma3 import SHAPE as GEMMA
from families.glm import GLM4_MOE, GLM_DSA
from families.indexed import GLM, QWEN4, V4
from families.kimi_linear import KIMI
from families.minimax import TEXT as MINIMAX
from families.minimax import published_config
from families.mixtral import MINIMAX_M2, MIXTRAL
from families.nemotron import NEMOTRON
from families.qwen import QWEN2_MOE, QWEN3_NEXT
from families.qwen3_moe import SHAPE as QWEN3_MOE
from families.recurrent import GRANITE, LFM2, QWEN, QWEN_EXPERTS
from harness.families import COMMON, Family, make_model, probe
from harness.reference import FLOAT32_TOLERANCE, mean_error, reference_logprobs
from harness.split import random_prompt

TOKENS = random_prompt(90, seed=0)
QWEN3 = DENSE[0].config
GLM_TEXT = GLM | {"model_type": "glm5_next_text"}
QWEN_DENSE = QWEN | {"model_type": "qwen3_5_text", "intermediate_size": 96}
QWEN_MOE = QWEN | QWEN_EXPERTS | {"model_type": "qwen3_5_moe_text"}
PUBLISHED_MINIMAX = published_config(copy.deepcopy(MINIMAX))["text_config"]


def dummy_logprobs(folder, config, tokens=TOKENS):
    (folder / "config.json").write_text(json.dumps(COMMON | config))
    return probe(folder, tokens, dummy=True, block_size=128)


@pytest.mark.parametrize(
    ("config", "key", "value"),
    [
        (GEMMA, "use_bidirectional_attention", True),
        (GEMMA, "final_logit_softcapping", 30),
        (GEMMA, "hidden_activation", "gelu"),
        (GEMMA, "sliding_window", None),
        (GEMMA, "rope_local_base_freq", 0),
        (QWEN3_MOE, "shared_expert_intermediate_size", 64),
        (QWEN3_MOE, "decoder_sparse_step", 0),
        (QWEN3_MOE, "layer_types", ["full_attention", "sliding_attention", "full_attention"]),
        (MINIMAX, "qk_norm_type", "per_layer"),
        (MINIMAX, "attention_output_gate", True),
        (MINIMAX, "mlp_layer_types", ["dense", "hash", "sparse"]),
        (MINIMAX, "swiglu_alpha", 1e300),
        (V2, "mlp_bias", True),
        (V2, "moe_layer_freq", 2),
        (V2, "norm_topk_prob", True),
        (V2, "qk_rope_head_dim", 7),
        (V2, "rope_interleave", False),
        (V2, "topk_method", "noaux_tc"),
        (V3, "index_topk", 64),
        (V3, "kv_lora_rank", 1 << 20),
        (V3, "q_lora_rank", -1),
        (V3, "scoring_func", "softmax"),
        (V32, "index_head_dim", 4),
        (V32, "index_topk", 1 << 20),
        (V32, "indexer_rope_interleave", True),
        (V32, "mlp_layer_types", ["dense"]),
        (V32, "q_lora_rank", 0),
        (KIMI, "mla_use_nope", False),
        (KIMI, "moe_router_activation_func", "softmax"),
        (QWEN_DENSE, "attn_output_gate", False),
        (QWEN_DENSE, "output_gate_type", "sigmoid"),
        (QWEN_DENSE, "layer_types", ["sliding_attention"] * 4),
        (QWEN_DENSE, "linear_conv_kernel_dim", 17),
        (QWEN_DENSE, "linear_num_key_heads", 3),
        (QWEN_DENSE, "partial_rotary_factor", 0.1),
        (QWEN_MOE, "mlp_only_layers", [0]),
        (QWEN_MOE, "norm_topk_prob", False),
        (LFM2, "block_use_swiglu", False),
        (LFM2, "conv_L_cache", 1),
        (LFM2, "intermediate_size", 1),
        (GRANITE, "position_embedding_type", "alibi"),
        (GRANITE, "mamba_d_head", 8),
        (GRANITE, "mamba_n_groups", 3),
        (GRANITE, "mamba_n_heads", 6),
        (GRANITE, "time_step_limit", [2, 1]),
        (GLM_TEXT, "hc_mult", 17),
        (GLM_TEXT, "index_kpool", 7),
        (GLM_TEXT, "indexer_types", ["shared"] * 5),
        (GLM_TEXT | {"indexer_types": None}, "index_topk_pattern", "FSX"),
        (GLM_TEXT | {"indexer_types": None}, "index_topk_pattern", ["shared"] * 5),
        (GLM_TEXT | {"indexer_types": None, "index_skip_topk_offset": 0}, "index_topk_freq", 2),
        (GLM_TEXT, "linear_lower_bound", 1),
        (GLM_TEXT, "qk_rope_head_dim", 8),
        (V4 | {"layer_types": None}, "compress_ratios", [0, 4, 2, 4]),
        (V4, "expert_dtype", "int4"),
        (V4, "index_head_dim", 4),
        (V4, "n_shared_experts", 2),
        (V4, "norm_topk_prob", False),
        (V4, "o_groups", 3),
        (QWEN4, "eos_token_id", None),
        (QWEN4, "indexer_compress_ratio", 3),
        (QWEN4, "indexer_kv_heads", 2),
        (QWEN4, "ngram_vocab_size_base", 1 << 30),
        (QWEN4, "ple_embed_dim", 50),
        (QWEN4, "ple_layer_ids", [0]),
        (QWEN2_MOE, "layer_types", ["sliding_attention"] * 2),
        (GLM_DSA, "indexer_rope_interleave", False),
        (GLM_DSA, "indexer_types", ["shared"] * 4),
        (MINIMAX_M2, "attn_type_list", [1, 0]),
        (MINIMAX_M2, "qk_norm_type", "per_head"),
        (MINIMAX_M2, "rotary_dim", 64),
        (NEMOTRON, "hybrid_override_pattern", "M?"),
        (NEMOTRON, "layers_block_type", ["mamba", "conv"]),
        (NEMOTRON, "mlp_bias", True),
        (NEMOTRON, "mlp_hidden_act", "silu"),
        (NEMOTRON, "n_groups", 3),
        (NEMOTRON, "num_hidden_layers", 7),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_setting_that_is_not_implemented_is_named(tmp_path, config, key, value):
    with pytest.raises(AssertionError, match=f"{key} is .*, but"):
        dummy_logprobs(tmp_path, config | {key: value})


@pytest.mark.parametrize(
    ("config", "holder", "key", "value"),
    [
        (KIMI | {"layer_types": None}, "linear_attn_config", "kda_layers", [1]),
        (KIMI, "linear_attn_config", "gate_lower_bound", -5),
        (PUBLISHED_MINIMAX, "sparse_attention_config", "sparse_score_type", "lse"),
        (PUBLISHED_MINIMAX, "sparse_attention_config", "sparse_init_block", 1),
        (PUBLISHED_MINIMAX, "sparse_attention_config", "sparse_disable_index_value", [0, 1, 0]),
        (PUBLISHED_MINIMAX, "sparse_attention_config", "sparse_attention_freq", [1]),
        (PUBLISHED_MINIMAX, "sparse_attention_config", "sparse_num_index_heads", 4),
        (PUBLISHED_MINIMAX, "sparse_attention_config", "sparse_block_size", 0),
        (PUBLISHED_MINIMAX, "sparse_attention_config", "sparse_local_block", 5),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_nested_setting_is_named_with_its_holder(tmp_path, config, holder, key, value):
    with pytest.raises(AssertionError, match=f"{holder}.{key} is .*, but"):
        dummy_logprobs(tmp_path, config | {holder: config.get(holder, {}) | {key: value}})


@pytest.mark.parametrize(
    ("config", "absent"),
    [
        (GLM_TEXT, ["layer_types", "indexer_types", "mlp_layer_types"]),
        (GLM_TEXT | {"index_topk_freq": 3, "index_skip_topk_offset": 1}, ["indexer_types"]),
        (V4 | {"num_hidden_layers": 6}, ["layer_types", "mlp_layer_types", "compress_rates"]),
        (QWEN4, ["layer_types"]),
        (KIMI | {"num_hidden_layers": 6}, ["layer_types"]),
        (LFM2 | {"full_attn_idxs": [2]}, ["layer_types"]),
        (MINIMAX, ["layer_types", "mlp_layer_types"]),
    ],
)
def test_absent_settings_are_derived_as_transformers_derives_them(tmp_path, config, absent):
    brief = {key: value for key, value in config.items() if key not in absent}
    derived = AutoConfig.for_model(**json.loads(json.dumps(COMMON | brief))).to_dict()
    spelt_out = brief | {key: derived[key] for key in absent}
    assert dummy_logprobs(tmp_path, brief) == dummy_logprobs(tmp_path, spelt_out)


def without(config, *keys):
    return {key: value for key, value in config.items() if key not in keys}


LINEAR = {"rope_type": "linear", "factor": 4.0, "rope_theta": 50.0}
# With no original length, it takes the family's usual context.
BARE_YARN = {"rope_parameters": {"rope_type": "yarn", "factor": 40.0, "rope_theta": 1e6}}
V4_UNSCALED = COMMON | without(V4, "rope_parameters")
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 512}
GEMMA_UNSCALED = COMMON | without(GEMMA, "rope_scaling")
MANY_HEADS = {"num_attention_heads": 64, "head_dim": 16, "num_hidden_layers": 1}


@pytest.mark.parametrize(
    "config",
    [
        V4_UNSCALED | {"rope_parameters": LINEAR},
        V4_UNSCALED | {"rope_scaling": LINEAR | {"partial_rotary_factor": 0.2}, "rope_theta": 300.0},
        V4_UNSCALED | {"rope_scaling": {"main": LINEAR, "compress": LINEAR | {"rope_theta": 900.0}}},
        GEMMA_UNSCALED | {"rope_parameters": {"full_attention": YARN}, "rope_scaling": {"factor": 16.0}},
        *(
            without(COMMON | config | BARE_YARN | MANY_HEADS, "max_position_embeddings", "num_key_value_heads")
            for config in [
                *(QWEN3 | {"model_type": name} for name in ("mistral", "qwen2", "qwen3")),
                *(config | {"layer_types": ["full_attention"]} for config in (QWEN_DENSE, QWEN_MOE, LFM2)),
            ]
        ),
        COMMON | without(V2, "n_routed_experts"),
        COMMON | without(MINIMAX_M2, "rotary_dim", "head_dim"),
        COMMON | without(NEMOTRON, "head_dim", "routed_scaling_factor", "num_experts_per_tok", "n_groups"),
        *(
            COMMON | without(config, "num_experts_per_tok", "routed_scaling_factor", "shared_expert_intermediate_size")
            for config in [MIXTRAL, QWEN2_MOE, QWEN3_NEXT | {"num_experts": 12}, GLM4_MOE]
        ),
        COMMON | without(GLM_DSA, "routed_scaling_factor", "first_k_dense_replace", "n_group", "topk_group"),
        *(
            without(COMMON | config, "max_position_embeddings", "num_experts_per_tok") | changes
            for config, changes in [
                (without(V32, "index_topk", "index_n_heads", "index_head_dim"), BARE_YARN | {"n_routed_experts": 24}),
                (without(GLM_TEXT, "q_lora_rank"), {"n_routed_experts": 12}),
                (without(V3, "n_routed_experts"), BARE_YARN),
                (without(KIMI, "qk_rope_head_dim", "num_local_experts"), {}),
                (QWEN_MOE, {"num_experts": 12}),
                (MINIMAX, BARE_YARN),
                (V4, BARE_YARN),
                (without(QWEN4, "num_key_value_heads"), BARE_YARN | {"num_experts": 12, "indexer_head_dim": 32}),
            ]
        ),
    ],
    ids=lambda config: config["model_type"],
)
def test_a_config_runs_as_the_one_that_transformers_saves_from_it(tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    given = probe(tmp_path, TOKENS, dummy=True)
    AutoConfig.for_model(**json.loads(json.dumps(config))).save_pretrained(tmp_path)
    assert probe(tmp_path, TOKENS, dummy=True) == given


@pytest.mark.parametrize("name", ["mistral", "qwen2", "qwen3"])
def test_each_head_has_its_own_keys_where_the_default_number_does_not_fit(tmp_path, name):
    config = without(COMMON | QWEN3 | {"model_type": name, "num_attention_heads": 4}, "num_key_value_heads")
    assert dummy_logprobs(tmp_path, config) == dummy_logprobs(tmp_path, config | {"num_key_value_heads": 4})


@pytest.mark.parametrize(
    "config",
    [
        GEMMA_UNSCALED | {"rope_scaling": YARN},
        V4_UNSCALED | {"rope_scaling": YARN},
        V4_UNSCALED | {"rope_parameters": {"main": YARN, "compress": YARN}},
    ],
    ids=lambda config: config["model_type"],
)
def test_a_rope_for_one_type_of_layer_keeps_its_own_original_length(tmp_path, config):
    both = [config, config | {"original_max_position_embeddings": 64}]
    first, second = (AutoConfig.for_model(**json.loads(json.dumps(each))).rope_parameters for each in both)
    assert first == second
    assert dummy_logprobs(tmp_path, both[0]) == dummy_logprobs(tmp_path, both[1])


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(KIMI | {"tie_word_embeddings": True}, id="kimi-linear-is-never-tied"),
        pytest.param(QWEN_DENSE | {"partial_rotary_factor": None}, id="null-turns-the-whole-head"),
        pytest.param(GRANITE | {"mamba_conv_bias": None}, id="null-means-no-bias"),
        pytest.param(QWEN3 | {"rope_parameters": YARN | {"truncate": None}}, id="null-does-not-truncate"),
    ],
)
def test_a_misleading_setting_means_what_it_does_in_transformers(tmp_path, config):
    model = make_model(Family(config["model_type"], copy.deepcopy(config), publish=None))
    model.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(COMMON | config))  # saving drops some nulls
    assert mean_error(torch.tensor(probe(tmp_path, TOKENS)), reference_logprobs(model, TOKENS)) < FLOAT32_TOLERANCE


def test_granite_needs_no_shared_mlp_beside_its_experts(tmp_path):
    config = GRANITE | {"shared_intermediate_size": 0}
    first, second = (dummy_logprobs(tmp_path, config, start + TOKENS[:40]) for start in ([5, 6], [7, 8]))
    assert all(math.isfinite(logprob) for logprob in first)
    assert abs(first[-1] - second[-1]) > 1e-4
