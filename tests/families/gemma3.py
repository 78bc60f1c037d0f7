from typing import Any

import torch

from harness.families import COMMON, Config, Family, Tensors

SHAPE = {
    "model_type": "gemma3_text",
    "intermediate_size": 112,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "query_pre_attn_scalar": 20,
    "sliding_window": 21,
    "sliding_window_pattern": 3,
    "rope_theta": 50_000.0,
    "rope_local_base_freq": 300.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
# What the published multimodal configurations state. The rest is left to the class's defaults.
STATED = {
    "model_type": "gemma3_text",
    "vocab_size": COMMON["vocab_size"],
    "hidden_size": COMMON["hidden_size"],
    "intermediate_size": 48,
    "num_hidden_layers": 6,
    "sliding_window": 40,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 32}


def around_zero(name: str, noise: Any) -> Any:
    """A norm's gain is one more than its weight."""
    return noise / 4 if name.endswith("norm.weight") else None


def as_published(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    for key in ("rope_parameters", "layer_types", "tie_word_embeddings"):
        del config[key]
    return config | SHAPE | {"torch_dtype": config.pop("dtype")}, tensors


def as_published_with_vision(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    config = {key: config[key] for key in ("architectures", "model_type", "vision_config")}
    return config | {"text_config": STATED}, tensors | {"image_newline": torch.zeros(3, dtype=torch.float64)}


FAMILIES = [
    Family("gemma3", SHAPE, as_published, around_zero),
    Family(
        "gemma3-multimodal",
        {"model_type": "gemma3", "text_config": dict(STATED), "vision_config": VISION, "mm_tokens_per_image": 4},
        as_published_with_vision,
        around_zero,
        model_class="Gemma3ForConditionalGeneration",
        variant=True,
    ),
    Family(
        "gemma3-untied-with-biases",
        SHAPE
        | {"tie_word_embeddings": False, "attention_bias": True, "hidden_activation": "silu"}
        | {"layer_types": ["full_attention", "sliding_attention", "sliding_attention", "sliding_attention"]},
        lambda config, tensors: (config, tensors),
        around_zero,
        variant=True,
    ),
]
