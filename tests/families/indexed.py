"""Families with a residual of several streams, and caches with a row for several tokens."""

import re
from typing import Any

from families.recurrent import QWEN, QWEN_EXPERTS, publish_qwen, qwen_values, slow_decays
from harness.families import COMMON, Config, Family, Tensors


def pooling_values(name: str, noise: Any) -> Any:
    """Stream weights and pooling gates that are far from uniform, and tables of distinct experts."""
    if name.endswith("tid2eid"):
        return (noise[:, :1] * 100).long().add(noise.new_tensor([0, 3, 5]).long()) % 8
    if name.endswith(("o_proj.weight", "o_b_proj.weight")):
        # Rounding changes some choices of the indexers, and at full strength those would swamp it.
        return noise / noise.shape[-1] ** 0.5 / 3
    if name.endswith(("hc.scale", "hc_scale")):
        return 1 + noise / 4
    return noise if name.endswith(("position_bias", "_ape", "sinks")) else slow_decays(name, noise)


GLM = COMMON | {
    "pad_token_id": None,
    "num_hidden_layers": 5,
    # With three stages, the shared selection crosses from one to the next.
    "layer_types": ["indexed_attention"] * 2 + ["linear_attention"] + ["indexed_attention"] * 2,
    "indexer_types": ["full", "shared", "full", "full", "shared"],
    "mlp_layer_types": ["dense"] + ["sparse"] * 4,
    "intermediate_size": 80,
    "moe_intermediate_size": 24,
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "swiglu_limit": 1.5,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "q_lora_rank": 40,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 12,
    "v_head_dim": 20,
    "linear_num_heads": 4,
    "linear_head_dim": 16,
    "index_n_heads": 24,
    "index_head_dim": 20,
    "index_topk": 72,
    "index_kpool": 8,
}
GLM_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}


def publish_glm(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    text = config["text_config"]
    text["layer_types"] = [kind.replace("indexed", "deepseek_sparse") for kind in text["layer_types"]]
    text["first_k_dense_replace"] = text.pop("mlp_layer_types").count("dense")
    text["index_topk_pattern"] = "".join(kind[0].upper() for kind in text.pop("indexer_types"))
    bound = text.pop("linear_lower_bound")
    text["linear_attn_config"] = {
        "num_heads": text.pop("linear_num_heads"),
        "head_dim": text.pop("linear_head_dim"),
        "short_conv_kernel_size": text.pop("linear_conv_kernel_dim"),
        "gate_lower_bound": bound,
        "safe_gate": bound is not None,
    }
    text |= {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "num_nextn_predict_layers": 1}
    body = "model.language_model"
    return config, tensors | {f"{body}.layers.{text['num_hidden_layers']}.enorm.weight": tensors[f"{body}.norm.weight"]}


def glm(name: str, text: Config) -> Family:
    config = {
        "model_type": "glm5_next",
        "text_config": text,
        "vision_config": GLM_VISION | {"projection_intermediate_size": 16},
    }
    return Family(
        name, config, publish_glm, pooling_values, "Glm5NextForConditionalGeneration", "-" in name, has_experts=True
    )


V4_TYPES = {"sliding_attention": 0, "compressed_sparse_attention": 4, "heavily_compressed_attention": 128}
V4 = {
    "model_type": "deepseek_v4",
    "num_hidden_layers": 4,
    "layer_types": [*V4_TYPES, "compressed_sparse_attention"],
    "mlp_layer_types": ["hash_moe", "moe", "moe", "moe"],
    "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 16},
    "moe_intermediate_size": 24,
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "swiglu_limit": 1.5,
    "num_attention_heads": 4,
    "head_dim": 80,
    "partial_rotary_factor": 0.1,
    "q_lora_rank": 40,
    "o_groups": 2,
    "o_lora_rank": 24,
    "sliding_window": 20,
    "index_n_heads": 24,
    "index_head_dim": 20,
    "index_topk": 18,
    "rope_parameters": {"rope_type": "yarn", "factor": 64.0, "original_max_position_embeddings": 64},
}


def publish_v4(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    rope = config.pop("rope_parameters")["compress"]
    scaling = {key: rope[key] for key in ("factor", "original_max_position_embeddings") if key in rope}
    config["rope_scaling"] = scaling | {"type": "yarn"} if scaling else None
    config["qk_rope_head_dim"] = int(config["head_dim"] * config.pop("partial_rotary_factor"))
    config["compress_ratios"] = [V4_TYPES[kind] for kind in config.pop("layer_types")] + [0]
    config["compress_rate_csa"], config["compress_rate_hca"] = config.pop("compress_rates").values()
    config["num_hash_layers"] = config.pop("mlp_layer_types").count("hash_moe")
    config |= {"torch_dtype": config.pop("dtype"), "topk_method": "noaux_tc"}

    def short(name: str) -> str:
        name = name.removeprefix("model.").replace("embed_tokens", "embed").replace("lm_head", "head")
        return re.sub(r"\.attn\.norm\.", ".attn.kv_norm.", name.replace("hc_head.hc_", "hc_head_"))

    tensors = {short(name): tensor for name, tensor in tensors.items()}
    return config, tensors | {"mtp.0.norm.weight": tensors["norm.weight"]}


QWEN4 = (
    QWEN
    | QWEN_EXPERTS
    | {
        "model_type": "qwen4_exp_text",
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25},
        "hc_lowrank": 12,
        "ple_layer_ids": [2],
        "ple_embed_dim": 48,
        "heads_per_ngram": 2,
        "ngram_vocab_size_base": 100,
        "split_ngram_parts": 3,
        # The test's prompt has this token several times, and it cuts n-grams short.
        "eos_token_id": 53,
        "indexer_n_heads": 24,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 20,
        "indexer_budget": 40,
        "indexer_compress_ratio": 4,
        "output_gate_type": "sigmoid",
    }
)


def publish_qwen4(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """The outer end token is not the n-grams', and their hashing is left to the config."""
    config["layer_types"] = [kind.replace("indexed", "full") for kind in config["layer_types"]]
    config, tensors = publish_qwen(
        config, {name: value for name, value in tensors.items() if value.is_floating_point()}
    )
    return config | {"eos_token_id": 7}, tensors


FAMILIES = [
    glm("glm5_next", GLM),
    glm(
        "glm5_next-no-tail",
        GLM
        | {"index_kpool_always_select_tail": False, "index_kpool": 2, "linear_lower_bound": None}
        | {"hc_mult": 3, "hc_sinkhorn_iters": 2, "hc_eps": 0.02, "attention_bias": True, "rms_norm_eps": 1e-2},
    ),
    Family("deepseek_v4", V4, publish_v4, pooling_values, has_experts=True),
    Family(
        "deepseek_v4-tied",
        V4
        | {"rope_parameters": None, "scoring_func": "sigmoid", "tie_word_embeddings": True, "o_groups": 4, "hc_mult": 2}
        | {"mlp_layer_types": ["hash_moe"] * 4, "sliding_window": 1, "hidden_size": 264}
        | {"compress_rates": {"compressed_sparse_attention": 1, "heavily_compressed_attention": 2}},
        publish_v4,
        pooling_values,
        variant=True,
    ),
    Family("qwen4_exp", QWEN4, publish_qwen4, qwen_values, has_experts=True),
    Family(
        "qwen4_exp-long-ngrams",
        QWEN4
        | {"layer_types": ["linear_attention", "indexed_attention"] * 2, "ple_layer_ids": [3, 1], "ngram_size": 4}
        | {"ple_conv_kernel_size": 2, "seed": 5, "hc_count": 3, "output_gate_type": None, "norm_topk_prob": False}
        | {"indexer_budget": 32, "indexer_compress_ratio": 16, "attention_bias": True, "tie_word_embeddings": True},
        publish_qwen4,
        qwen_values,
        variant=True,
    ),
]
