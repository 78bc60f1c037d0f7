"""Mixtral, and MiniMax-M2, whose experts are stored as its are."""

from harness.families import Config, Family, Tensors, with_published_keys

SHAPE = {
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
}
MIXTRAL = SHAPE | {"model_type": "mixtral"}
MINIMAX_M2 = SHAPE | {"model_type": "minimax_m2", "head_dim": 32, "rotary_dim": 16, "num_experts_per_tok": 3}


def publish_mixtral(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    assert "model.layers.0.block_sparse_moe.experts.0.w3.weight" in tensors
    config.pop("head_dim", None)
    return with_published_keys(config), tensors


def publish_minimax_m2(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    assert "model.layers.0.block_sparse_moe.e_score_correction_bias" in tensors
    config = with_published_keys(config) | {"use_qk_norm": True, "qk_norm_type": "per_layer", "use_routing_bias": True}
    config |= {"scoring_func": "sigmoid", "shared_intermediate_size": 0, "attn_type_list": [1, 1], "num_mtp_modules": 3}
    del config["partial_rotary_factor"]
    return config, tensors | {"model.layers.2.enorm.weight": tensors["model.norm.weight"]}


FAMILIES = [
    Family("mixtral", MIXTRAL | {"sliding_window": 90}, publish_mixtral, variant=True, has_experts=True),
    Family("minimax_m2", MINIMAX_M2, publish_minimax_m2, variant=True, has_experts=True),
]
