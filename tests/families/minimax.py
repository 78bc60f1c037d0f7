import json
import re
from pathlib import Path

from harness.families import Family, publish, with_published_keys

TEXT = {
    "model_type": "minimax_m3_vl_text",
    "num_hidden_layers": 3,
    "layer_types": ["full_attention", "indexed_attention", "indexed_attention"],
    "mlp_layer_types": ["dense", "sparse", "sparse"],
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5},
    "dense_intermediate_size": 96,
    "intermediate_size": 32,
    "shared_intermediate_size": 64,
    "num_local_experts": 8,
    "num_experts_per_tok": 3,
    "swiglu_limit": 1.5,
    "index_n_heads": 2,
    "index_head_dim": 24,
    "index_block_size": 12,
    "index_topk_blocks": 4,
    "index_local_blocks": 1,
}
INDEX_KEYS = {
    "index_n_heads": "sparse_num_index_heads",
    "index_head_dim": "sparse_index_dim",
    "index_block_size": "sparse_block_size",
    "index_topk_blocks": "sparse_topk_blocks",
    "index_local_blocks": "sparse_local_block",
}


def initialise(name, noise):
    """Norms scale by one more than their weight."""
    return noise / 4 if "norm" in name else None


def published_config(text):
    sparse = [int(kind != "full_attention") for kind in text.pop("layer_types")]
    text["sparse_attention_config"] = {published: text.pop(saved) for saved, published in INDEX_KEYS.items()} | {
        "use_sparse_attention": True,
        "sparse_attention_freq": sparse,
        "sparse_disable_index_value": sparse,
        "sparse_score_type": "max",
        "sparse_init_block": 0,
    }
    text["moe_layer_freq"] = [int(kind == "sparse") for kind in text.pop("mlp_layer_types")]
    text |= {"architectures": ["MiniMaxM3SparseForCausalLM"], "hidden_act": "swigluoai", "scoring_func": "sigmoid"}
    text |= {"use_gemma_norm": True, "use_qk_norm": True, "qk_norm_type": "per_head", "use_routing_bias": True}
    text |= {"n_shared_experts": 1, "attention_output_gate": False}
    return {
        "architectures": ["MiniMaxM3SparseForConditionalGeneration"],
        "model_type": "minimax_m3_vl",
        "text_config": with_published_keys(text),
        "vision_config": {"hidden_size": 8},
    }


def unfused(name, tensor):
    if name.endswith("experts.gate_up_proj"):
        for expert, both in enumerate(tensor):
            for part, half in zip(("w1", "w3"), both.chunk(2), strict=True):
                yield name.replace("gate_up_proj", f"{expert}.{part}.weight"), half
    elif name.endswith("experts.down_proj"):
        yield from ((name.replace("down_proj", f"{expert}.w2.weight"), down) for expert, down in enumerate(tensor))
    elif "gate_up_proj" in name:
        for part, half in zip(("gate", "up"), tensor.chunk(2), strict=True):
            yield name.replace("gate_up", part), half
    else:
        yield name, tensor


def published_name(name):
    name = name.replace("indexer.", "index_").replace("mlp.gate.e_score", "block_sparse_moe.e_score")
    return "language_model." + re.sub(r"mlp\.(experts|gate|shared_experts)\.", r"block_sparse_moe.\1.", name)


def as_published(config, tensors):
    published = {published_name(name): part for whole in tensors.items() for name, part in unfused(*whole)}
    published["vision_tower.vision_model.pre_layrnorm.weight"] = tensors["model.norm.weight"]
    return published_config(config), published


MINIMAX = Family("minimax_m3", TEXT, as_published, initialise, has_experts=True)
# The index heads are narrower than the rope, and a token need not see its own block.
NARROW_INDEX = {
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4},
    "index_head_dim": 12,
    "index_block_size": 16,
    "index_local_blocks": 0,
    "tie_word_embeddings": True,
}

FAMILIES = [
    MINIMAX,
    Family("minimax_m3_narrow_index", TEXT | NARROW_INDEX, as_published, initialise, variant=True, has_experts=True),
]
QUANTIZED = re.compile(r"(_proj|\.w[123])(\.weight)?$")


def to_mxfp8(weight):
    """E4M3 codes, an E8M0 scale for each 32 inputs, and the values that they stand for."""
    import torch

    groups = weight.unflatten(-1, (-1, 32))
    exponents = groups.abs().amax(-1, keepdim=True).log2().floor() - 7
    codes = (groups / 2**exponents).to(torch.float8_e4m3fn)
    return codes.flatten(-2), (exponents[..., 0] + 127).to(torch.uint8), (codes.float() * 2**exponents).flatten(-2)


def write_mxfp8(saved: Path, folder: Path) -> Path:
    from safetensors.torch import load_file, save_file

    publish(MINIMAX, saved, folder)
    tensors = load_file(folder / "model.safetensors")
    for name in list(filter(QUANTIZED.search, tensors)):
        tensors[name], tensors[f"{name}_scale_inv"], _ = to_mxfp8(tensors[name])
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "mxfp8", "weight_block_size": [1, 32]}
    (folder / "config.json").write_text(json.dumps(config))
    return folder
