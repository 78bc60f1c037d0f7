import copy
from typing import Any

import torch

from harness.families import Config, Family, Tensors

SHAPE = {
    "model_type": "gemma4_text",
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 21,
    "final_logit_softcapping": 4.0,
}
# As E2B and E4B. The last of three pipeline stages has the four layers that lend and borrow KV.
SMALL = SHAPE | {
    "num_hidden_layers": 10,
    "layer_types": ["sliding_attention", "full_attention"] * 5,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 12,
    "vocab_size_per_layer_input": 512,
}
# As 31B and 12B, and with the experts as 26B-A4B.
LARGE = SHAPE | {"num_hidden_layers": 3, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
LARGE |= {"hidden_size_per_layer_input": 0, "use_bidirectional_attention": "vision"}
EXPERTS = {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 3, "moe_intermediate_size": 32}


def gemma4_values(name: str, noise: Any) -> Any:
    if name.endswith("q_norm.weight"):  # nothing else scales the scores
        return 0.4 + noise / 10
    return 1 + noise / 4 if name.endswith(("layer_scalar", "scale")) else None


def publisher(stated: Config) -> Any:
    """The multimodal checkpoint, which still has the key and value weights of layers that borrow KV."""

    def as_published(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
        del config["per_layer_config"], config["architectures"]
        tensors = {name.replace("model.", "model.language_model.", 1): tensor for name, tensor in tensors.items()}
        layers = config["num_hidden_layers"]
        for layer in range(layers - config["num_kv_shared_layers"], layers):
            for module in ("k_proj", "v_proj", "k_norm"):
                name = "model.language_model.layers.{}.self_attn.{}.weight".format
                tensors[name(layer, module)] = torch.zeros_like(tensors[name(layer - 2, module)])
        text = config | {key: value for key, value in stated.items() if "global" in key}
        kind = (
            "Gemma4UnifiedForConditionalGeneration"
            if "unified" in text["model_type"]
            else "Gemma4ForConditionalGeneration"
        )
        outer = {"architectures": [kind], "model_type": text["model_type"].removesuffix("_text"), "text_config": text}
        return outer, tensors | {"model.embed_vision.embedding_projection.weight": torch.zeros(2)}

    return as_published


def gemma4(name: str, config: Config, **options: Any) -> Family:
    return Family(name, copy.deepcopy(config), publisher(config), gemma4_values, **options)


FAMILIES = [
    gemma4("gemma4", SMALL),
    gemma4("gemma4-experts", LARGE | EXPERTS, variant=True, has_experts=True),
    gemma4("gemma4-unified", LARGE | {"model_type": "gemma4_unified_text"}, variant=True),
]
