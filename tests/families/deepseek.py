from harness.families import COMMON, Config, Family, Tensors, with_published_keys

SHAPE = {
    "intermediate_size": 80,
    "moe_intermediate_size": 24,
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "q_lora_rank": 40,
    "kv_lora_rank": 44,
    "qk_nope_head_dim": 12,
    "qk_rope_head_dim": 8,
    "v_head_dim": 20,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 1.5,
}
YARN = {"rope_type": "yarn", "rope_theta": 10000.0, "factor": 64.0, "original_max_position_embeddings": 64}
V2 = SHAPE | {"model_type": "deepseek_v2"}
V3 = SHAPE | {"model_type": "deepseek_v3"}
V32 = SHAPE | {"model_type": "deepseek_v32", "index_n_heads": 24, "index_head_dim": 20, "index_topk": 70}


def as_published(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    for derived in ("head_dim", "qk_head_dim", "layer_types", "mlp_layer_types", "num_mtp_layers", "mlp_bias"):
        config.pop(derived, None)
    if config.get("rope_interleave"):
        del config["rope_interleave"]
    config = with_published_keys(config) | {"moe_layer_freq": 1, "ep_size": 1, "scoring_func": "softmax"}
    if rope := config["rope_scaling"]:
        rope["type"] = rope.pop("rope_type")
    if config["model_type"] != "deepseek_v2":
        config |= {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "num_nextn_predict_layers": 1}
        drafting = f"model.layers.{config['num_hidden_layers']}"
        tensors |= {f"{drafting}.{name}.weight": tensors["model.norm.weight"] for name in ("enorm", "input_layernorm")}
    return config, tensors


def deepseek(name: str, config: Config) -> Family:
    return Family(name, config, as_published, variant=name not in ("deepseek_v3", "deepseek_v32"), has_experts=True)


def publish_kimi_k25(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    assert {"language_model.model.embed_tokens.weight", "language_model.lm_head.weight"} <= set(tensors)
    tensors = {name.replace("model.blocks.", "model.layers."): tensor for name, tensor in tensors.items()}
    text = with_published_keys(config["text_config"]) | {"model_type": "kimi_k2"}
    text |= {"architectures": ["DeepseekV3ForCausalLM"], "scoring_func": "sigmoid", "topk_method": "noaux_tc"}
    return config | {"architectures": ["KimiK25ForConditionalGeneration"], "text_config": text}, tensors


FAMILIES = [
    deepseek(
        "deepseek_v2",
        V2 | {"topk_method": "group_limited_greedy", "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 0.7}},
    ),
    deepseek("deepseek_v2-lite", V2 | {"q_lora_rank": None, "attention_bias": True}),
    deepseek("deepseek_v3", V3 | {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}}),
    deepseek(
        "deepseek_v3-halves",
        V3
        | {"rope_interleave": False, "attention_bias": True, "norm_topk_prob": False, "n_group": 1, "topk_group": 1}
        | {"rms_norm_eps": 1e-2, "tie_word_embeddings": True, "rope_parameters": dict(YARN)},
    ),
    deepseek("deepseek_v32", V32 | {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 0.3}}),
    Family(
        "kimi_k25",
        {
            "model_type": "kimi_k25",
            "tie_word_embeddings": False,
            "text_config": COMMON | V3 | {"num_hidden_layers": 2},
            "vision_config": {
                "num_hidden_layers": 1,
                "hidden_size": 16,
                "intermediate_size": 16,
                "num_attention_heads": 2,
            },
            "projection_hidden_size": 16,
        },
        publish_kimi_k25,
        model_class="Kimi_K25ForConditionalGeneration",
        variant=True,
        has_experts=True,
    ),
]
