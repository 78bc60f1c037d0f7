"""Checkpoints and matrices that the formats' own tools made. `pytest -rP` shows the figures."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

from harness import binary, serve, start_all
from harness.packages import AUTO_ROUND, MODEL_OPTIMIZER, unpacked
from harness.quantizers import awq, compressed, compressed_scheme, gptq, observed_parameters, with_zero_points
from harness.reference import assert_float32_parity, load_reference, mean_error, reference_logprobs, served_logprobs

pytestmark = pytest.mark.slow

PROMPT = "The relay race was decided on the last leg, when the baton was passed to a runner who had"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
SHAPE = (64, 256)


def save_compressed(model_id, scheme, folder):
    """As llm-compressor does without calibration. Gives the model with the values that the checkpoint stands for."""
    model, reference = load_reference(model_id), load_reference(model_id)
    apply_quantization_config(model, QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"]))
    with torch.no_grad():
        for name, module in model.named_modules():
            if not hasattr(module, "quantization_scheme"):
                continue
            for key, tensor in observed_parameters(module.weight, scheme.weights).items():
                if hasattr(module, key):
                    getattr(module, key).copy_(tensor)
            reference.get_submodule(name).weight.copy_(compressed(module.weight.data, scheme)[1])
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(model_id, name), folder)
    return reference


@pytest.mark.parametrize(("preset", "changes"), [("W4A16_ASYM", {"group_size": 64}), ("W8A8", {}), ("NVFP4A16", {})])
def test_smollm2_from_compressed_tensors(real_model, tmp_path, preset, changes):
    reference = save_compressed(real_model, compressed_scheme(preset, **changes), tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["quantization_config"]["config_groups"]
    flags = ["--quantization", "compressed-tensors", "--max-model-len", 256]
    with start_all(serve(tmp_path, *flags, "--dtype", "float32"), serve(tmp_path, *flags)) as (exact, usual):
        assert_float32_parity(served_logprobs(exact, PROMPT, 8), reference)
        served = served_logprobs(usual, PROMPT, 40)
        error = mean_error(served.logprobs, reference_logprobs(reference, served.tokens))
        print(f"with 8-bit activations, mean error: {error:.1e}")
        assert error < 0.1
        assert "Paris" in usual.chat(QUESTION, max_tokens=30)["choices"][0]["message"]["content"]


def run_tool(requirements, script, tensors, folder):
    """In a process of its own, as these tools patch `transformers`. The script turns `given` into `made`."""
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "given")
    program = f"""
import torch
from safetensors.torch import load_file, save_file
given, made = load_file("given"), {{}}
{script}
save_file({{name: tensor.contiguous().clone() for name, tensor in made.items()}}, "model.safetensors")
"""
    path = os.pathsep.join(str(unpacked(requirement)) for requirement in requirements)
    environment = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1"}
    subprocess.run([sys.executable, "-c", program], cwd=folder, env=environment, check=True)
    return load_file(folder / "model.safetensors")


def read_by_estafet(folder, module):
    command = [binary("weights_probe"), folder, f"{module}.weight", *map(str, SHAPE)]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    return np.frombuffer(output, np.float32).reshape(2, *SHAPE)


AUTO_ROUND_SCRIPT = """
from auto_round.export.export_to_awq.utils import WQLinear_GEMM
from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp

for name in {key.partition(".")[0] for key in given}:
    weight, scales, zeros = (given[f"{name}.{key}"] for key in ("weight", "scales", "zeros"))
    linear = torch.nn.Linear(*weight.T.shape, bias=False)
    linear.weight.data = weight
    if name == "awq4":
        layer = WQLinear_GEMM.from_linear(linear, 4, 64, scales=scales.T, zeros=zeros.T, device="cpu")
    else:
        packer = qlinear_torch if name.startswith("second") else qlinear_torch_zp
        layer = packer.QuantLinear(int(name[-1]), 64, *weight.T.shape, bias=False)
        layer.device = "cpu"
        layer.pack(linear, scales, zeros, device="cpu")
    made |= {f"{name}.{key}": getattr(layer, key) for key in ("qweight", "qzeros", "scales")}
"""


def test_awq_and_gptq_as_auto_round_packs_them(tmp_path):
    weight = torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))
    ours = {"awq4": awq(weight, 64), "second4": gptq(weight, 64, version=2)}
    ours |= {f"first{bits}": gptq(weight, 64, bits) for bits in (2, 3, 4, 8)}
    given = {}
    for name in ours:
        _, scales, zeros, values = with_zero_points(weight, int(name[-1]), torch.arange(SHAPE[1]) // 64)
        given |= {f"{name}.weight": values, f"{name}.scales": scales.float(), f"{name}.zeros": zeros}
    made = run_tool(AUTO_ROUND, AUTO_ROUND_SCRIPT, given, tmp_path)
    for name, (stored, values) in ours.items():
        for key in ("qweight", "qzeros", "scales"):
            assert torch.equal(made[f"{name}.{key}"], stored[key]), (name, key)
        if name != "second4":
            assert np.array_equal(read_by_estafet(tmp_path, name), [values] * 2), name


MODEL_OPTIMIZER_SCRIPT = """
from modelopt.torch.quantization.qtensor import MXFP4QTensor, NVFP4QTensor

codes, scales, unit = NVFP4QTensor.quantize(given["weight"], 16)
values = codes.dequantize(torch.float32, scale=scales, double_scale=unit, block_sizes={-1: 16})
made |= {"nv.weight": codes._quantized_data, "nv.weight_scale": scales, "nv.weight_scale_2": unit, "nv.values": values}
codes, scales = MXFP4QTensor.quantize(given["weight"], 32)
values = codes.dequantize(torch.float32, scale=scales, block_sizes={-1: 32})
made |= {"mx.weight": codes._quantized_data, "mx.weight_scale": scales.reshape(len(values), -1), "mx.values": values}
"""


def test_float4_as_modelopt_packs_it(tmp_path):
    weight = torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))
    made = run_tool(MODEL_OPTIMIZER, MODEL_OPTIMIZER_SCRIPT, {"weight": weight}, tmp_path)
    for name in ("nv", "mx"):
        assert np.array_equal(read_by_estafet(tmp_path, name), [made[f"{name}.values"]] * 2), name
