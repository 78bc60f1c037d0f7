import re
from typing import Any

import torch

from harness.families import Config, Family, Tensors, with_published_keys

BLOCK = 32
SHAPE = {
    "model_type": "qwen3_moe",
    "intermediate_size": 80,
    "moe_intermediate_size": 40,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_experts": 7,
    "num_experts_per_tok": 3,
}


def as_published(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    config["num_experts"] = config.pop("num_local_experts", SHAPE["num_experts"])
    return with_published_keys(config), tensors


def few_digits(name: str, noise: Any) -> Any:
    """So that FP8 holds the experts exactly."""
    return (noise * 4).round().clamp(-15, 15) / 32 if ".experts." in name else None


def in_float8(name: str, stack: Any) -> Tensors:
    experts, rows, columns = stack.shape
    grid = (experts, -(-rows // BLOCK), -(-columns // BLOCK))
    scales = 2.0 ** -torch.randint(1, 8, grid, generator=torch.Generator().manual_seed(0))
    spread = scales.repeat_interleave(BLOCK, 1).repeat_interleave(BLOCK, 2)[:, :rows, :columns]
    return {name: (stack / spread).to(torch.float8_e4m3fn), f"{name}_scale_inv": scales}


def with_fused_float8_experts(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    for block in {found[0] for name in tensors if (found := re.match(r".*\.experts\.", name))}:
        gate, up, down = (
            torch.stack([tensors.pop(f"{block}{expert}.{name}.weight") for expert in range(SHAPE["num_experts"])])
            for name in ("gate_proj", "up_proj", "down_proj")
        )
        tensors |= in_float8(f"{block}gate_up_proj", torch.cat([gate, up], 1)) | in_float8(f"{block}down_proj", down)
    return config | {"quantization_config": {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]}}, tensors


FAMILIES = [
    Family("qwen3_moe", SHAPE | {"head_dim": 32, "norm_topk_prob": True}, as_published, has_experts=True),
    Family(
        "qwen3_moe-some-dense-layers",
        SHAPE
        | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3], "attention_bias": True}
        | {"use_sliding_window": True, "sliding_window": 45, "tie_word_embeddings": True},
        with_fused_float8_experts,
        few_digits,
        variant=True,
        has_experts=True,
    ),
]
