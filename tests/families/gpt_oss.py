from typing import Any

from harness.families import Family, with_published_keys

SHAPE = {
    "model_type": "gpt_oss",
    "intermediate_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "sliding_window": 21,
    "num_local_experts": 8,
    "num_experts_per_tok": 3,
    "swiglu_limit": 1.0,
}


def gpt_oss_values(name: str, noise: Any) -> Any:
    """Sinks take a good share of the attention. An expert's matrix has a row for each input."""
    if name.endswith("sinks"):
        return 2 + 2 * noise
    if name.endswith("_bias"):
        return noise / 4
    return noise / noise.shape[1] ** 0.5 if noise.dim() == 3 else None


FAMILIES = [
    Family(
        "gpt-oss",
        SHAPE,
        lambda config, tensors: (with_published_keys(config), tensors),
        gpt_oss_values,
        variant=True,
        has_experts=True,
    )
]
