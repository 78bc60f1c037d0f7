import math

from families.recurrent import slow_decays
from harness.families import Config, Family, Tensors

MARKS = {"linear_attention": "M", "full_attention": "*", "mlp": "-", "moe": "E"}
# Of three stages the second has no cache, and neither has the last layer.
NEMOTRON = {
    "model_type": "nemotron_h",
    "hybrid_override_pattern": "M*E-ME",
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "intermediate_size": 72,
    "mamba_num_heads": 8,
    "mamba_head_dim": 12,
    "n_groups": 2,
    "ssm_state_size": 16,
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 40,
    "moe_shared_expert_intermediate_size": 56,
    "routed_scaling_factor": 1.5,
}


def with_pattern(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    assert {"backbone.embeddings.weight", "backbone.layers.2.mixer.experts.0.up_proj.weight"} <= set(tensors)
    pattern = "".join(MARKS[kind] for kind in config.pop("layers_block_type"))
    config |= {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern), "rope_theta": 10000}
    config |= {"time_step_limit": [0.0, math.inf], "attention_head_dim": config.pop("head_dim")}
    return config, tensors | {"mtp.layers.0.enorm.weight": tensors["backbone.norm_f.weight"]}


def with_older_layer_names(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """Also with the tensors as `transformers` holds them: under `model`, and the experts stacked."""
    import torch

    older = {"linear_attention": "mamba", "full_attention": "attention"}
    config["layers_block_type"] = [older.get(kind, kind) for kind in config["layers_block_type"]]
    for name in [name for name in tensors if ".experts.0." in name]:
        stack = [tensors.pop(name.replace(".experts.0.", f".experts.{index}.")) for index in range(8)]
        tensors[name.replace(".experts.0.", ".experts.").removesuffix(".weight")] = torch.stack(stack)
    renamed = {name.replace("backbone.", "model."): tensor for name, tensor in tensors.items()}
    return config | {"time_step_limit": [0.3, 1e308]}, renamed


FAMILIES = [
    Family("nemotron_h", NEMOTRON | {"moe_latent_size": 24}, with_pattern, slow_decays, has_experts=True),
    Family(
        "nemotron_h-full-width",
        NEMOTRON
        | {"hybrid_override_pattern": "EM*", "n_group": 2, "use_bias": True, "use_conv_bias": False}
        | {"time_step_limit": [0.3, math.inf]},
        with_older_layer_names,
        slow_decays,
        variant=True,
        has_experts=True,
    ),
]
