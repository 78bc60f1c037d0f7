import re

import torch

from harness.families import Config, Family, Tensors, with_published_keys

SHAPE = {
    "model_type": "qwen3_moe",
    "intermediate_size": 80,
    "moe_intermediate_size": 40,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_experts": 7,
    "num_experts_per_tok": 3,
}


def as_published(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    config["num_experts"] = config.pop("num_local_experts", SHAPE["num_experts"])
    return with_published_keys(config), tensors


def with_fused_experts(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """As save_pretrained writes them with save_original_format=False."""
    for block in {found[0] for name in tensors if (found := re.match(r".*\.experts\.", name))}:
        gate, up, down = (
            torch.stack([tensors.pop(f"{block}{expert}.{name}.weight") for expert in range(SHAPE["num_experts"])])
            for name in ("gate_proj", "up_proj", "down_proj")
        )
        tensors |= {f"{block}gate_up_proj": torch.cat([gate, up], dim=1), f"{block}down_proj": down}
    return config, tensors


FAMILIES = [
    Family("qwen3_moe", SHAPE | {"head_dim": 32, "norm_topk_prob": True}, as_published, has_experts=True),
    Family(
        "qwen3_moe-some-dense-layers",
        SHAPE
        | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3], "attention_bias": True}
        | {"use_sliding_window": True, "sliding_window": 45, "tie_word_embeddings": True},
        with_fused_experts,
        variant=True,
        has_experts=True,
    ),
]
