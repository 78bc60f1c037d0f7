import re

from families.recurrent import slow_decays
from harness.families import Config, Family, Tensors

KIMI = {
    "model_type": "kimi_linear",
    "pad_token_id": None,
    "intermediate_size": 80,
    "moe_intermediate_size": 24,
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "full_attention", "linear_attention", "full_attention"],
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "v_head_dim": 16,
    "linear_num_heads": 4,
    "linear_head_dim": 16,
    "num_local_experts": 8,
    "num_experts_per_tok": 3,
}


def as_published(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    kinds = list(enumerate(config.pop("layer_types"), start=1))
    config["linear_attn_config"] = {
        "kda_layers": [layer for layer, kind in kinds if kind == "linear_attention"],
        "full_attn_layers": [layer for layer, kind in kinds if kind == "full_attention"],
        "num_heads": config.pop("linear_num_heads"),
        "head_dim": config.pop("linear_head_dim"),
        "short_conv_kernel_size": config.pop("linear_conv_kernel_dim"),
    }
    config["first_k_dense_replace"] = config.pop("mlp_layer_types").count("dense")
    config["torch_dtype"] = config.pop("dtype")
    config |= {"mla_use_nope": True, "use_grouped_topk": True, "moe_router_activation_func": "sigmoid"}
    config |= {"moe_layer_freq": 1, "num_nextn_predict_layers": 0, "rope_theta": 10000.0, "rope_scaling": None}
    return config, {re.sub(r"block_sparse_moe(\.\w+_proj)", r"mlp\1", name): value for name, value in tensors.items()}


FAMILIES = [Family("kimi_linear", KIMI, as_published, slow_decays, has_experts=True)]
