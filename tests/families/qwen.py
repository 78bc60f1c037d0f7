"""The Qwen models that add no mechanism to Qwen3's and Qwen3.5's, and MiMo."""

from families.recurrent import QWEN, QWEN_EXPERTS, qwen_values
from harness.families import COMMON, Config, Family, Tensors, with_published_keys

SHAPE = {"intermediate_size": 80, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
QWEN2_MOE = SHAPE | QWEN_EXPERTS | {"model_type": "qwen2_moe"}
QWEN3_NEXT = QWEN | QWEN_EXPERTS | {"model_type": "qwen3_next", "intermediate_size": 80}
VISION = {"depth": 1, "hidden_size": 16, "num_heads": 2, "patch_size": 2}
WIDE_VISION = VISION | {"intermediate_size": 16, "out_hidden_size": 64}
DEEP_VISION = WIDE_VISION | {"num_position_embeddings": 4, "deepstack_visual_indexes": []}
# The first stack is square, so only the second shows which way round they are.
VL_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}


def without_layer_types(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    del config["layer_types"]
    return with_published_keys(config), tensors


def publish_qwen3_next(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    config["full_attention_interval"] = 3
    return without_layer_types(config, tensors | {"mtp.fc.weight": tensors["model.norm.weight"]})


def as_mimo(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    config |= {"architectures": ["MiMoForCausalLM"], "model_type": "mimo", "num_nextn_predict_layers": 1}
    tensors["model.mtp_layers.0.final_layernorm.weight"] = tensors["model.norm.weight"]
    return without_layer_types(config | {"attention_bias": True}, tensors)


def in_one_object(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    assert "model.layers.0.self_attn.q_proj.bias" in tensors
    assert any(name.startswith("visual.") for name in tensors)
    text = with_published_keys(config.pop("text_config"))
    return text | config | {"rope_scaling": {"type": "mrope", "mrope_section": [4, 2, 2]}}, tensors


def tied_by_the_text_model(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    config["text_config"]["tie_word_embeddings"] = True
    return config | {"tie_word_embeddings": False}, tensors


def publish_qwen3_vl(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """Stacks of experts have a row for each input."""
    text = with_published_keys(config["text_config"])
    text["rope_scaling"] = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [4, 2, 2]}
    for block in [name.removesuffix("down_proj") for name in tensors if name.endswith("experts.down_proj")]:
        assert tensors[f"{block}down_proj"].shape[1] == COMMON["hidden_size"]
        tensors |= {block + name: tensors[block + name].transpose(1, 2) for name in ("gate_up_proj", "down_proj")}
    return config, tensors


def multimodal(kind: str, model_class: str, vision: Config, publish, *, tied: bool = False, **text) -> Family:
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 3e4, "mrope_section": [4, 2, 2]}}
    parts = {"text_config": COMMON | SHAPE | rope | text, "vision_config": dict(vision)}
    return Family(
        kind,
        parts | {"model_type": kind, "tie_word_embeddings": tied},
        publish,
        model_class=f"{model_class}ForConditionalGeneration",
        variant=True,
        has_experts="num_experts" in text,
    )


FAMILIES = [
    Family("mimo", SHAPE | {"model_type": "qwen2"}, as_mimo, variant=True),
    Family(
        "qwen2_moe",
        QWEN2_MOE
        | {"num_hidden_layers": 3, "mlp_only_layers": [1]}
        | {"use_sliding_window": True, "sliding_window": 45, "max_window_layers": 2},
        without_layer_types,
        variant=True,
        has_experts=True,
    ),
    Family(
        "qwen3_next",
        QWEN3_NEXT | {"mlp_only_layers": [1], "linear_value_head_dim": 24},
        publish_qwen3_next,
        qwen_values,
        variant=True,
        has_experts=True,
    ),
    multimodal("qwen2_vl", "Qwen2VL", VISION | {"embed_dim": 16}, tied_by_the_text_model, tied=True),
    multimodal("qwen2_5_vl", "Qwen2_5_VL", WIDE_VISION, in_one_object),
    multimodal("qwen3_vl", "Qwen3VL", DEEP_VISION, publish_qwen3_vl, tied=True, head_dim=16),
    multimodal("qwen3_vl_moe", "Qwen3VLMoe", DEEP_VISION, publish_qwen3_vl, **VL_EXPERTS),
]
