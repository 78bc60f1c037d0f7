from typing import Any

from harness.families import Config, Family, Tensors, with_published_keys

SHAPE = {
    "model_type": "llama4_text",
    "intermediate_size": 32,
    "intermediate_size_mlp": 80,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "num_local_experts": 4,
    "attention_chunk_size": 40,
    "floor_scale": 30,
    "attn_scale": 0.5,
    "no_rope_layer_interval": 3,
}
SCOUT_ROPE = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 16.0, "original_max_position_embeddings": 64}
SCOUT_ROPE |= {"low_freq_factor": 1.0, "high_freq_factor": 1.0}


def llama4_values(name: str, noise: Any) -> Any:
    """An expert's matrix has a row for each input."""
    return noise / noise.shape[1] ** 0.5 if noise.dim() == 3 else None


def as_published(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    for key in ("architectures", "layer_types", "moe_layers"):
        del config[key]
    text = with_published_keys(config) | {"no_rope_layers": [], "attn_temperature_tuning": 4}
    outer = {"architectures": ["Llama4ForConditionalGeneration"], "model_type": "llama4", "text_config": text}
    return outer, {f"language_model.{name}": tensor for name, tensor in tensors.items()}


def as_llm_compressor_writes(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """Each expert has plain projections of its own."""
    for name in [name for name in tensors if name.endswith("experts.gate_up_proj")]:
        experts = name.removesuffix(".gate_up_proj")
        for index, (fused, down) in enumerate(zip(tensors.pop(name), tensors.pop(f"{experts}.down_proj"), strict=True)):
            for module, weight in zip(("gate", "up", "down"), (*fused.chunk(2, dim=1), down), strict=True):
                tensors[f"{experts}.{index}.{module}_proj.weight"] = weight.T
    return as_published(config, tensors)


FAMILIES = [
    Family("llama4", SHAPE | {"rope_parameters": SCOUT_ROPE}, as_published, llama4_values, has_experts=True),
    Family(
        "llama4-maverick",
        SHAPE | {"use_qk_norm": False, "interleave_moe_layer_step": 2, "num_experts_per_tok": 2},
        as_llm_compressor_writes,
        llama4_values,
        variant=True,
        has_experts=True,
    ),
]
