"""Whole checkpoints in FP8, MXFP8 and FP4, against the same weights decoded by torch."""

import json
import re

import torch
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

from families.deepseek import V32, deepseek
from families.indexed import V4, pooling_values, publish_v4
from families.minimax import MINIMAX, QUANTIZED, to_mxfp8
from harness.families import Family, make_model, probe, publish
from harness.reference import FLOAT32_TOLERANCE, mean_error
from harness.split import random_prompt

TOKENS = random_prompt(150, seed=0)
BLOCK = 32


def check(tmp_path, family, scheme, formats, scale_name=lambda name: f"{name}_scale_inv"):
    """`formats` maps a pattern of published names to what gives a matrix's codes, its scales, and their product."""
    make_model(family).save_pretrained(tmp_path / "saved")
    folder = publish(family, tmp_path / "saved", tmp_path / "hub")
    stored = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    decoded = dict(stored)
    for pattern, quantize in formats.items():
        names = [name for name in decoded if re.search(pattern, name)]
        assert names, pattern
        for name in names:
            stored[name], stored[scale_name(name)], decoded[name] = quantize(decoded[name])

    save_file(decoded, folder / "model.safetensors")
    twin = probe(folder, TOKENS)
    save_file(stored, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": scheme}
    (folder / "config.json").write_text(json.dumps(config))
    assert mean_error(torch.tensor(probe(folder, TOKENS)), torch.tensor(twin)) < FLOAT32_TOLERANCE
    for precision in ({}, {"dtype": "bfloat16"}, {"dtype": "bfloat16", "quantization": "int4"}):
        whole = probe(folder, TOKENS, **precision)
        assert probe(folder, TOKENS, **precision, tp=4, chunk=37) == whole
        assert probe(folder, TOKENS, **precision, tp=2, ep=True) == whole


def to_block_float8(weight):
    rows, columns = weight.shape
    scales = torch.linspace(1e-3, 4e-3, -(-rows // BLOCK) * -(-columns // BLOCK)).reshape(-(-rows // BLOCK), -1)
    spread = scales.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)[:rows, :columns]
    codes = (weight / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
    return codes, scales, codes.float() * spread


def random_float4(weight):
    """Any byte is two codes. `transformers` says what they stand for."""
    rows, columns = weight.shape
    generator = torch.Generator().manual_seed(int(weight.abs().sum() * 1000))
    codes = torch.randint(-128, 128, (rows, columns // 2), generator=generator, dtype=torch.int8)
    scales = (2.0 ** torch.randint(-6, -3, (rows, columns // 32), generator=generator)).to(torch.float8_e8m0fnu)
    return codes, scales, Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)


def test_deepseek_v32_in_blocks_of_float8(tmp_path):
    family = deepseek("deepseek_v32", V32 | {"q_lora_rank": 32, "kv_lora_rank": 64, "moe_intermediate_size": 32})
    scheme = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [BLOCK, BLOCK]}
    check(tmp_path, family, scheme, {r"_proj|\.indexer\.w": to_block_float8})


def test_minimax_in_mxfp8(tmp_path):
    scheme = {"quant_method": "mxfp8", "weight_block_size": [1, 32]}
    check(tmp_path, MINIMAX, scheme, {QUANTIZED: to_mxfp8})


def test_deepseek_v4_in_float8_with_experts_in_float4(tmp_path):
    family = Family("deepseek_v4", V4 | {"moe_intermediate_size": 96}, publish_v4, pooling_values)
    scheme = {"quant_method": "fp8", "scale_fmt": "ue8m0", "weight_block_size": [BLOCK, BLOCK], "expert_dtype": "fp4"}
    formats = {r"\.experts\.": random_float4, r"\.shared_experts\.|\.wo_[ab]\.": to_block_float8}
    check(tmp_path, family, scheme, formats, lambda name: name.removesuffix("weight") + "scale")
