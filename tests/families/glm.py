from families.deepseek import SHAPE as LATENT
from harness.families import Config, Family, Tensors, with_published_keys

DENSE = {
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 24,
    "pad_token_id": 1,
}
GLM4_MOE = DENSE | {
    "model_type": "glm4_moe",
    "moe_intermediate_size": 24,
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "routed_scaling_factor": 2.5,
    "attention_bias": True,
    "use_qk_norm": True,
}
# The second stage of two starts with a layer that borrows its selection.
GLM_DSA = LATENT | {
    "model_type": "glm_moe_dsa",
    "num_hidden_layers": 4,
    "index_n_heads": 24,
    "index_head_dim": 20,
    "index_topk": 70,
    "index_topk_freq": 3,
    "index_skip_topk_offset": 2,
}


def as_published(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    for derived in ("layer_types", "mlp_layer_types", "indexer_types", "num_mtp_layers"):
        config.pop(derived, None)
    if "n_routed_experts" in config:
        config |= {"topk_method": "noaux_tc", "num_nextn_predict_layers": 1}
        tensors[f"model.layers.{config['num_hidden_layers']}.shared_head.norm.weight"] = tensors["model.norm.weight"]
    if "index_topk" in config:
        config |= {"indexer_rope_interleave": True, "rope_interleave": True, "index_topk_pattern": None, "head_dim": 12}
        tensors["model.layers.2.self_attn.indexer.k_norm.weight"] = tensors["model.norm.weight"]
    return with_published_keys(config), tensors


def glm(config: Config) -> Family:
    return Family(config["model_type"], config, as_published, variant=True, has_experts="n_routed_experts" in config)


FAMILIES = [
    glm(DENSE | {"model_type": "glm"}),
    glm(DENSE | {"model_type": "glm4", "attention_bias": False}),
    glm(GLM4_MOE),
    glm(LATENT | {"model_type": "glm4_moe_lite"}),
    glm(GLM_DSA),
]
