"""Dense families that differ from Llama in their arithmetic, and keep the usual cache."""

from typing import Any

import torch

from families.gemma3 import around_zero
from harness.families import Config, Family, Tensors, with_published_keys

SHAPE = {"intermediate_size": 80, "num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 2}
SHAPE |= {"pad_token_id": 1}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 48}

GEMMA2 = SHAPE | {"model_type": "gemma2", "head_dim": 32, "query_pre_attn_scalar": 20, "sliding_window": 21}
GEMMA2 |= {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 4.0}
GPT2 = {"model_type": "gpt2", "n_layer": 3, "n_head": 4, "scale_attn_by_inverse_layer_idx": True}
# The tests stay within the original context, which takes the short factors.
LONGROPE = {"rope_type": "longrope", "short_factor": [1, 1.1, 1.5, 2, 3, 5], "long_factor": [9.0] * 6}
PHI3 = SHAPE | {"model_type": "phi3", "original_max_position_embeddings": 512, "sliding_window": 70}
PHI3 |= {"rope_parameters": LONGROPE | {"partial_rotary_factor": 0.75, "rope_theta": 900.0}}
TEMPERED = YARN | {"rope_theta": 900.0, "llama_4_scaling_beta": 0.5, "mscale": 1.0, "mscale_all_dim": 1.0}
MINISTRAL3 = SHAPE | {"model_type": "ministral3", "head_dim": 16, "rope_parameters": TEMPERED}
PIXTRAL = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "head_dim": 8}
GRANITE = SHAPE | {"model_type": "granite", "attention_bias": True, "mlp_bias": True, "attention_multiplier": 0.4}
GRANITE |= {"embedding_multiplier": 3.0, "logits_scaling": 2.0, "residual_multiplier": 0.6}
OLMO3 = SHAPE | {"model_type": "olmo3", "num_hidden_layers": 4, "sliding_window": 21, "rope_scaling": YARN}
SMOLLM3 = SHAPE | {"model_type": "smollm3", "no_rope_layer_interval": 2}
COHERE = SHAPE | {"model_type": "cohere", "logit_scale": 0.5}


def older_keys(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    return with_published_keys(config), tensors


def without_layer_types(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    del config["layer_types"]
    return with_published_keys(config), tensors


def gpt2_values(name: str, noise: Any) -> Any:
    """A Conv1D has a row for each input."""
    if ".ln_" in name and name.endswith("weight"):
        return 1 + noise / 4
    return (
        noise * (2 if "c_attn" in name else 1) / noise.shape[0] ** 0.5 if ".c_" in name and noise.dim() == 2 else None
    )


def as_published_gpt2(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """The model without its head, and with each layer's causal mask."""
    masks = {f"h.{layer}.attn.bias": torch.ones(1, 1, 8, 8) for layer in range(config["n_layer"])}
    del config["tie_word_embeddings"]
    return config, {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()} | masks


def as_published_phi3(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    config = with_published_keys(config)
    config["rope_scaling"] = {"type": "longrope"} | {key: LONGROPE[key] for key in ("short_factor", "long_factor")}
    return config, tensors


def as_published_olmo3(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    theta = config.pop("rope_parameters")["full_attention"]["rope_theta"]
    return config | {"rope_theta": theta, "rope_scaling": YARN}, tensors


def as_published_mistral3(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """Nothing says whether the head is tied."""
    for holder in (config, config["text_config"]):
        holder.pop("tie_word_embeddings", None)
    renamed = {
        name.replace("model.language_model.", "language_model.model.").removeprefix("model."): tensor
        for name, tensor in tensors.items()
    }
    if "lm_head.weight" in renamed:
        renamed["language_model.lm_head.weight"] = renamed.pop("lm_head.weight")
    return config, renamed


def mistral3(name: str, text: Config, tied: bool) -> Family:
    text = {"vocab_size": 512, "hidden_size": 64, "max_position_embeddings": 384, "tie_word_embeddings": tied} | text
    config = {
        "model_type": "mistral3",
        "text_config": text,
        "vision_config": dict(PIXTRAL),
        "tie_word_embeddings": tied,
    }
    return Family(name, config, as_published_mistral3, model_class="Mistral3ForConditionalGeneration", variant=True)


FAMILIES = [
    Family("gemma2", GEMMA2 | {"attn_implementation": "eager"}, without_layer_types, around_zero, variant=True),
    Family("gpt2", GPT2, as_published_gpt2, gpt2_values, variant=True),
    Family("phi3", PHI3, as_published_phi3, variant=True),
    mistral3("ministral3", MINISTRAL3, tied=True),
    mistral3("mistral-small", SHAPE | {"model_type": "mistral", "sliding_window": None}, tied=False),
    Family("granite-dense", GRANITE, older_keys, variant=True),
    Family("olmo2", SHAPE | {"model_type": "olmo2"}, older_keys, variant=True),
    Family("olmo3", OLMO3, as_published_olmo3, variant=True),
    Family("smollm3", SMOLLM3 | {"use_sliding_window": True, "sliding_window": 50}, without_layer_types, variant=True),
    Family("cohere", COHERE, older_keys, variant=True),
    Family(
        "cohere2",
        COHERE | {"model_type": "cohere2", "num_hidden_layers": 4, "sliding_window": 21},
        without_layer_types,
        variant=True,
    ),
]
