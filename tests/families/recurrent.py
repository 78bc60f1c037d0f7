"""Families with recurrent state. Variants have sizes that fill no vector or strip."""

import math
from typing import Any

from harness.families import Config, Family, Tensors, with_published_keys


def slow_decays(name: str, noise: Any) -> Any:
    """Some heads remember the whole prompt, and some a few tokens."""
    return 1.5 * noise - 3 if name.endswith("A_log") else None


def qwen_values(name: str, noise: Any) -> Any:
    adds_one = "norm" in name and "linear_attn" not in name
    return noise / 4 if adds_one else slow_decays(name, noise)


QWEN = {
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "linear_attention", "full_attention", "linear_attention"],
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 64,
}
QWEN_EXPERTS = {
    "num_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 48,
}
QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}


def publish_qwen(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """As a multimodal checkpoint with a drafting head, and with the experts in one tensor."""
    import torch

    tensors = {name.replace("language_model.", ""): tensor for name, tensor in tensors.items()}
    for block in {name.partition(".experts.")[0] + ".experts" for name in tensors if ".experts.0." in name}:
        gate, up, down = (
            torch.stack([tensors.pop(f"{block}.{index}.{kind}_proj.weight") for index in range(config["num_experts"])])
            for kind in ("gate", "up", "down")
        )
        tensors |= {f"{block}.gate_up_proj": torch.cat([gate, up], 1), f"{block}.down_proj": down}
    tensors = {name.replace("model.", "model.language_model."): tensor for name, tensor in tensors.items()}
    tensors |= {"model.visual.pos_embed.weight": torch.ones(4, 16), "mtp.fc.weight": torch.ones(64, 128)}
    config["rope_parameters"] |= {"mrope_interleaved": True, "mrope_section": [2, 1, 1]}
    config |= {"attn_output_gate": True, "mlp_only_layers": [], "mamba_ssm_dtype": "float32"}
    outer = {
        "architectures": [config.pop("architectures")[0].replace("CausalLM", "ConditionalGeneration")],
        "model_type": config["model_type"].removesuffix("_text"),
        "tie_word_embeddings": config.pop("tie_word_embeddings"),
    }
    return outer | {"text_config": config, "vision_config": QWEN_VISION}, tensors


def without_layer_types(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    interval = config["text_config"].pop("layer_types").index("full_attention") + 1
    config["text_config"]["full_attention_interval"] = interval
    return config, tensors


LFM2 = {
    "model_type": "lfm2",
    "num_hidden_layers": 4,
    "layer_types": ["conv", "full_attention", "conv", "conv"],
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 200,
    "block_multiple_of": 48,
    "block_ffn_dim_multiplier": 1.2,
}


def publish_lfm2(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    config["block_ff_dim"] = config.pop("intermediate_size")
    config["full_attn_idxs"] = [index for index, kind in enumerate(config.pop("layer_types")) if kind != "conv"]
    if not config.pop("tie_word_embeddings"):
        config["tie_embedding"] = False
    return with_published_keys(config) | {"block_use_swiglu": True, "use_pos_enc": True}, tensors


GRANITE = {
    "model_type": "granitemoehybrid",
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "full_attention", "linear_attention", "linear_attention"],
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "position_embedding_type": "nope",
    "intermediate_size": 32,
    "shared_intermediate_size": 96,
    "num_local_experts": 8,
    "num_experts_per_tok": 3,
    "mamba_n_heads": 8,
    "mamba_n_groups": 2,
    "mamba_d_state": 16,
    "embedding_multiplier": 3,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
}


def publish_granite(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    config["layer_types"] = ["attention" if kind == "full_attention" else "mamba" for kind in config["layer_types"]]
    config["time_step_limit"] = [math.inf if isinstance(limit, dict) else limit for limit in config["time_step_limit"]]
    return with_published_keys(config) | {"normalization_function": "rmsnorm"}, tensors


FAMILIES = [
    Family(
        "qwen3_5",
        QWEN | {"model_type": "qwen3_5_text", "intermediate_size": 96},
        publish_qwen,
        qwen_values,
        variant=True,
    ),
    Family(
        "qwen3_5_moe",
        QWEN | QWEN_EXPERTS | {"model_type": "qwen3_5_moe_text"},
        publish_qwen,
        qwen_values,
        has_experts=True,
    ),
    Family(
        "qwen3_5_multimodal",
        {
            "model_type": "qwen3_5",
            "tie_word_embeddings": True,
            "vision_config": QWEN_VISION,
            "text_config": QWEN
            | {
                "vocab_size": 512,
                "hidden_size": 64,
                "intermediate_size": 96,
                "tie_word_embeddings": True,
                "attention_bias": True,
                "partial_rotary_factor": 0.5,
                "linear_key_head_dim": 13,
                "linear_value_head_dim": 37,
                "linear_conv_kernel_dim": 2,
            },
        },
        without_layer_types,
        qwen_values,
        model_class="Qwen3_5ForConditionalGeneration",
        variant=True,
    ),
    Family("lfm2", LFM2, publish_lfm2),
    Family(
        "lfm2_biased",
        LFM2 | {"conv_bias": True, "conv_L_cache": 9, "block_auto_adjust_ff_dim": False, "tie_word_embeddings": False},
        publish_lfm2,
        variant=True,
    ),
    Family("granite_hybrid", GRANITE, publish_granite, slow_decays, has_experts=True),
    Family(
        "granite_hybrid_dense",
        GRANITE
        | {
            "hidden_size": 56,
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "position_embedding_type": "rope",
            "tie_word_embeddings": True,
            "attention_bias": True,
            "mamba_expand": 3,
            "mamba_n_heads": 4,
            "mamba_n_groups": 1,
            "mamba_d_state": 11,
            "mamba_d_conv": 3,
            "mamba_conv_bias": False,
            "mamba_proj_bias": True,
            "time_step_limit": [0.3, 1.2],
        },
        publish_granite,
        slow_decays,
        variant=True,
    ),
]
