from typing import Any

import torch

from harness.families import Config, Family, Tensors, with_published_keys

FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
SCALE_EXPONENT = -4
SHAPE = {
    "model_type": "gpt_oss",
    "intermediate_size": 64,  # the hidden size, as published, so a shape does not tell the way round
    "num_hidden_layers": 3,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "sliding_window": 21,
    "num_local_experts": 8,
    "num_experts_per_tok": 3,
    "swiglu_limit": 1.0,
}


def nearest_codes(values: Any) -> Any:
    return (values[..., None] - FP4).abs().argmin(-1)


def gpt_oss_values(name: str, noise: Any) -> Any:
    """Sinks take a good share of the attention. The experts have values that MXFP4 holds exactly."""
    if name.endswith("sinks"):
        return 2 + 2 * noise
    if name.endswith("_bias"):
        return noise / 4
    return FP4[nearest_codes(2 * noise)] * 2.0**SCALE_EXPONENT if noise.dim() == 3 else None


def as_published(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """The experts are MXFP4, with a row for each output."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        values = tensors.pop(name)
        codes = nearest_codes(values.mT / 2.0**SCALE_EXPONENT).unflatten(-1, (-1, 16, 2)).to(torch.uint8)
        blocks = tensors[f"{name}_blocks"] = codes[..., 0] | codes[..., 1] << 4
        scales = tensors[f"{name}_scales"] = torch.full(blocks.shape[:-1], 127 + SCALE_EXPONENT, dtype=torch.uint8)
        assert torch.equal(convert_moe_packed_tensors(blocks, scales).float(), values)
    kept = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
    quantization = {"quant_method": "mxfp4", "modules_to_not_convert": kept}
    return with_published_keys(config) | {"quantization_config": quantization}, tensors


FAMILIES = [Family("gpt-oss", SHAPE, as_published, gpt_oss_values, variant=True, has_experts=True)]
